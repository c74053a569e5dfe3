"""Parses, edits and scores of a tiled RICH, whose images keep their own shapes."""
