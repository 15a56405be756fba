"""The trainer and its hooks. This package knows no task by name."""
