"""The kinds of thing that a model can predict, whatever its input is."""
