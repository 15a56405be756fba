"""Finding the files behind a set's name or a path, and opening them."""
