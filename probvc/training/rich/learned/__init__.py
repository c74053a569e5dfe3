"""Training of the `learned` guide: statistics of the images, then the ELBO of their crops."""
