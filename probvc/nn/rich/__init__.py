"""The tensor modules of a RICH whose cells tile the image."""
