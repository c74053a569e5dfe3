"""What to do with a trained VCT: swap concepts, segment, and follow text."""
