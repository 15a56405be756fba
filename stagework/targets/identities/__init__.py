"""An embedding that tells apart people who were not seen in training."""
