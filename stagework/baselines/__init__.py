"""The linear baseline: the best cheap model that a practitioner would fit by hand."""
