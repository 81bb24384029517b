"""The batch loop, its commits and its retries."""
