"""What the package asks of a queue. A cluster is a named group of its workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from django.core.checks import CheckMessage, Warning

from maintenance import compat
from maintenance.rules.options import Task

# Schedules and queued messages store these paths, so they never change.
SWEEP, WORK = "maintenance.triggers.cluster.sweep", "maintenance.triggers.cluster.work"
LONGEST_SLICE = 30.0
_MARGIN = 10


class Hooks(NamedTuple):
    """What a queue may call in the layers above it."""

    clusters: Callable[[], Collection[str]]  # Returns the clusters that tasks name.
    stamp_ready: Callable[[str], None]  # Records that a worker of the cluster has started, and is free.
    stamp_busy: Callable[[str], None]  # Records once that the cluster is alive.
    # Starts a thread that keeps recording that clusters are alive. The first argument returns the clusters that this
    # process serves, and the second returns whether the process is running a task.
    keep_stamping: Callable[[Callable[[], Collection[str]], Callable[[], bool]], None]


class Queue(ABC):
    label: str  # The queue's name in messages.

    @abstractmethod
    def install(self, hooks: Hooks) -> None:
        """At start-up, in every process: register our entry points, and connect to the workers' signals."""

    @abstractmethod
    def default_cluster(self) -> str: ...

    @abstractmethod
    def start_command(self, cluster: str) -> str:
        """Return the command that starts the cluster, in backticks. Messages put it after "start the workers with"."""

    @abstractmethod
    def why_unusable(self, cluster: str) -> str:
        """Why nothing may be queued for this cluster, and the fix. Empty if it is set up."""

    @abstractmethod
    def enqueue(self, task: Task, cluster: str) -> None:
        """Have a worker call WORK with the task's name."""

    @abstractmethod
    def enqueue_sweep(self, cluster: str) -> None:
        """Have a worker call SWEEP with the cluster's name."""

    @abstractmethod
    def this_worker(self) -> tuple[str, type[BaseException]]:
        """Return this worker's cluster, and the exception that the worker raises in a task that runs out of time."""

    @abstractmethod
    def checks(self, tasks: Collection[Task], heavy: Collection[Task]) -> Iterator[CheckMessage]: ...

    def has_scheduler(self, cluster: str) -> bool:
        """Whether the queue itself sends the minute's sweep. If not, requests and the command do."""
        return True

    def reaches(self, cluster: str) -> bool:
        """Whether a message from this process would get there. If not, the cluster's own sweep finds the work."""
        return True

    def slice_seconds(self, cluster: str) -> float:
        """How long a batch may keep a worker."""
        return LONGEST_SLICE

    def is_stopping(self) -> bool:
        """Whether this worker's cluster has been told to stop, and is waiting for its present task to return."""
        return False

    def worker_count(self, cluster: str) -> int | None:
        """How many workers one start of the cluster has, if the settings say."""
        return None

    def sync(self, clusters: Collection[str]) -> list[str]:
        """Store schedules for just these clusters, if the queue stores any. Returns those that will be swept."""
        return sorted(cluster for cluster in clusters if not self.why_unusable(cluster))

    def swept(self, cluster: str) -> None:  # noqa: B027
        """Called by each sweep."""


def time_limit(task: Task) -> int | None:
    """Return the queue's time limit for a function. It is a little longer than the task's timeout, which acts first."""
    return min(int(task.timeout) + _MARGIN, 2**31 - 9) if task.timeout else None


def slice_within(*limits: float | None) -> float:
    """Return half of the shortest limit, which leaves the other half for the batch to finish its current item."""
    return min([LONGEST_SLICE, *(limit / 2 for limit in limits if limit and limit > 0)])


def setup_checks(queue: Queue, tasks: Collection[Task], *, missing: str, workerless: str) -> Iterator[CheckMessage]:
    """Check a queue that QUEUE names. `missing` and `workerless` each give a fault and its fix, or are empty."""
    if missing:
        yield Warning(f"QUEUE names {queue.label}, which is not set up.", hint=missing, id="maintenance.W006")
    elif not workerless:
        for task in tasks:
            if why := queue.why_unusable(task.cluster):
                yield unknown_cluster(task, why)
    elif not compat.under_test():
        yield Warning(f"{queue.label} has no workers, so nothing is queued.", hint=workerless, id="maintenance.W007")


def unknown_cluster(task: Task, hint: str) -> CheckMessage:
    message = f"{task.name} names the cluster {task.cluster!r}, which is not configured."
    return Warning(message, hint=hint, id="maintenance.W010")
