"""Compare, summarise and tune DVC experiments."""
