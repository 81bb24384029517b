"""Stops a pass that is larger than anyone has allowed. rules/brake.py says when that is."""
