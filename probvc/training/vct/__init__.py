"""How VCT is trained: on pixels, with masks, behind a hub encoder, and for text."""
