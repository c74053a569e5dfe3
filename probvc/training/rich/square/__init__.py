"""What both guides of a square model need in training: statistics of the images, and the boundary loss."""
