"""A date, with or without a time of day."""
