"""Training of a tiled model: statistics of the images, then the ELBO of their crops."""
