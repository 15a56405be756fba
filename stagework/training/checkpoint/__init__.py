"""Saving a run's state and finding it again."""
