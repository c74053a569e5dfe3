"""RICH's pictures."""
