"""Training. It knows no task by name."""
