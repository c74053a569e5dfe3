"""The scores of VCT's concepts and masks."""
