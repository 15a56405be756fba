"""Loading and checking settings. Each stage's schema is a module of its own."""
