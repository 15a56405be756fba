"""The preset for a table, whose columns are the inputs."""
