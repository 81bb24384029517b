"""Ready-made tasks and throttles, to call in an app's maintenance_tasks.py. Each task takes the options of @task."""

from maintenance.contrib.commands import run_command
from maintenance.contrib.orphans import delete_orphan_files
from maintenance.contrib.purges import clear_sessions, delete_older_than, keep_newest
from maintenance.contrib.throttles import database_load, replica_lag

__all__ = [
    "clear_sessions",
    "database_load",
    "delete_older_than",
    "delete_orphan_files",
    "keep_newest",
    "replica_lag",
    "run_command",
]
