"""How files become arrays and text: containers of arrays, pages of pictures, ranges and transparency."""
