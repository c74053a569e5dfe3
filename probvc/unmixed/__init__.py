"""A baseline for VCT that is no transformer: principal components, a small autoencoder, and ICA of its codes.

Its steps outside SVI are in `coordinates.py`. Its codes see each other, and plain `SVI` cannot start it.
"""
