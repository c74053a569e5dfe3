"""Training of a tiled model of pixels: statistics of the images, then the ELBO of their crops."""
