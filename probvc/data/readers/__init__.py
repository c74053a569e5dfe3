"""How files become pixels: their pages, their scale, their transparency, and their places in a folder."""
