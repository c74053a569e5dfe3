"""Parses in the forms that other tools open: CSV tables, and COCO's JSON."""
