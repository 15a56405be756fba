"""The `stagework` command."""
