"""One training loop for every model, each model's objective, and the run folder."""

from probvc.training.loop import train

__all__ = ["train"]
