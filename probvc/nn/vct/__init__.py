"""VCT's networks: image tokenizers, the concept transformers, and the mask model's encoder and decoder."""
