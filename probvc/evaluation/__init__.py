"""Scores of a run on labelled data."""
