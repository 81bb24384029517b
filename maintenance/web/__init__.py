"""How requests start runs."""
