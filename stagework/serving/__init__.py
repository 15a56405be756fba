"""Saved models: load, predict, score, ensemble and export."""
