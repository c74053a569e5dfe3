"""RICH's tensor modules."""
