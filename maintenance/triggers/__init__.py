"""The ways to knock. Only the runner decides whether a task runs."""
