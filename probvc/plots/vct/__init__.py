"""VCT's pictures."""
