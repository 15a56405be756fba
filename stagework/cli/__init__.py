"""The `stagework` command, with one module for each subcommand."""
