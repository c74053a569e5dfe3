"""Parses in the forms that other tools open: CSV tables, COCO's JSON, GeoJSON and ImageJ's ROIs."""
