"""Everything that happens around the training steps."""
