"""Several labels for each example."""
