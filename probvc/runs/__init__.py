"""The formats of the run folder."""
