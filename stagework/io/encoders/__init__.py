"""A pretrained encoder's files and preprocessing. Nothing here imports torch."""
