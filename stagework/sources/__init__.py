"""Find and read the user's files, archives and tables."""
