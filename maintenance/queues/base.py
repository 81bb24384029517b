"""What the package asks of a queue. A cluster is a named group of its workers."""

from collections.abc import Collection, Iterator
from typing import Protocol

from django.core.checks import CheckMessage

from maintenance.rules.options import Task

# Schedules and queued messages store these paths, so they never change.
SWEEP, WORK = "maintenance.triggers.cluster.sweep", "maintenance.triggers.cluster.work"


class Queue(Protocol):
    def default_cluster(self) -> str: ...

    def why_unusable(self, cluster: str) -> str:
        """Why nothing may be queued for this cluster, and the fix. Empty if it is set up."""

    def enqueue(self, task: Task, cluster: str) -> None:
        """Have a worker call WORK with the task's name."""

    def this_worker(self) -> tuple[str, type[BaseException]]:
        """In a worker: its cluster, and what it raises in a task that has run out of time."""

    def slice_seconds(self, cluster: str) -> float:
        """How long a batch may keep a worker."""

    def sync(self, clusters: Collection[str]) -> list[str]:
        """Have SWEEP called each minute for just these clusters. Returns those for which it will be."""

    def swept(self, cluster: str) -> None:
        """Called by each sweep."""

    def checks(self, tasks: Collection[Task], heavy: Collection[Task]) -> Iterator[CheckMessage]: ...
