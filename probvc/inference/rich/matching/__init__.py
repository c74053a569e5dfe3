"""Inference that only a run of the `matching` guide has: nested trees, their surprise, and crowding."""
