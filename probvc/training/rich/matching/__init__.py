"""Training of the `matching` guide."""
