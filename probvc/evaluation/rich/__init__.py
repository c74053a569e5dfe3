"""RICH's scores, for each of its guides."""
