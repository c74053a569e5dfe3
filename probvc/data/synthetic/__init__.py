"""The built-in sets, whose images are drawn when they are asked for."""
