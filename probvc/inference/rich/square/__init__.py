"""Inference that only a square model has: nested trees, their surprise, and crowding."""
