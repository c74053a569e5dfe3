"""Pure tensor modules and functions. Nothing here knows about Pyro."""
