"""The sources that a path can be: a folder of images, a file of arrays, or a published set."""
