"""Whether each cluster is alive, and what to tell a person when a task has no worker."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.utils.translation import gettext as _

from maintenance import conf, queues
from maintenance.models import Cluster
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.store import clusters
from maintenance.store.clusters import Standing


@dataclass(frozen=True)
class ClusterReport:
    name: str
    configured: bool
    swept_at: float | None
    live: bool
    busy: bool  # It is live, but every worker has some other job.

    @classmethod
    def of(cls, cluster: Cluster, states: Iterable[State]) -> "ClusterReport":
        standing, configured = clusters.standing(cluster, states), not queues.get().why_unusable(cluster.name)
        return cls(
            cluster.name, configured, cluster.swept_at, standing is not Standing.ABSENT, standing is Standing.BUSY
        )

    @property
    def why_no_worker(self) -> str:
        """The end of a sentence about a task that waits for this cluster, or "" if the cluster takes work."""
        if self.busy:
            message = _("every worker of %(name)r is busy with other jobs. If that lasts, add workers.")
        elif self.live:
            return ""
        elif not self.configured:
            return queues.get().why_unusable(self.name)
        elif self.swept_at is None:
            message = _("the cluster %(name)r has never swept. Run `manage.py maintenance sync` and start %(start)s.")
        else:
            message = _("the cluster %(name)r has stopped. Start %(start)s.")
        return message % {"name": self.name, "start": queues.get().start_command(self.name)}


def needs_worker(task: Task) -> bool:
    return task.enabled and task.name != WATCHDOG and (task.heavy or conf.mode() == "queue")
