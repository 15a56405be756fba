"""Save a run's state, and find it again to resume."""
