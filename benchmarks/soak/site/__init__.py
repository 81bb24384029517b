"""The Django site that the soak runs."""
