"""Ready-made tasks. Call one in an app's maintenance_tasks.py; each takes the options of @task."""

from maintenance.contrib.commands import run_command
from maintenance.contrib.purges import clear_sessions, delete_older_than, keep_newest

__all__ = ["clear_sessions", "delete_older_than", "keep_newest", "run_command"]
