"""A photo whose pixels each get an answer."""
