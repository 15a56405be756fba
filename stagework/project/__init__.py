"""Create and upgrade a project, and guard its stages."""
