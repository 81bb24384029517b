"""What a run has while it lasts: its transaction, its heartbeat and the `run` that its task is given."""
