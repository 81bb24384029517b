"""One run, from taking the lock to recording the result."""
