"""A class for each pixel of a photo."""
