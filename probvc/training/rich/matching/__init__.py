"""Training of the `matching` guide: statistics of the images, then the ELBO and the sleep term."""
