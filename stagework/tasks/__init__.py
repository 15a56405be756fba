"""The built-in tasks. Each implements `stagework.task`."""
