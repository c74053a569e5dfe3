"""The `matching` guide's encoder."""
