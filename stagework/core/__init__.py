"""Errors, messages, paths, files and hashes: the helpers that every other package uses."""
