"""Finding users' files and reading them."""
