"""Markov chains over RICH's whole trees: their target, their moves, and the two samplers that are made of them."""
