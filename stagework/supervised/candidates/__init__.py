"""The models that are fitted without training steps, and the blend of them and a network."""
