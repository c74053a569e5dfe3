"""How RICH is trained: a folder for each guide, and the choice between them."""
