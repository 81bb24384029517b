"""Finds out whether rows refer to a file, and removes files that none refers to."""
