"""What a model reads. There is a folder for each kind of input."""
