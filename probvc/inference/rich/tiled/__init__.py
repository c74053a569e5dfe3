"""Inference that only a tiled run has."""
