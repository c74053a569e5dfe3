"""Fit the figure tokenizer to the things that are wanted in some images."""
