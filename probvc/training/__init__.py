"""One training loop for every model, and each model's objective."""

from probvc.training.loop import train

__all__ = ["train"]
