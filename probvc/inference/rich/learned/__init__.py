"""Inference that only a run of the `learned` guide has."""
