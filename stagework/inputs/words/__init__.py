"""A text whose words each get an answer."""
