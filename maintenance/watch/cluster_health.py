"""Whether each cluster is alive, and what to tell a person when a task has no worker."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.utils.translation import gettext as _

from maintenance import conf, queues
from maintenance.models import Cluster
from maintenance.rules import commands
from maintenance.rules.diagnoses import Diagnosis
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
    def why_no_worker(self) -> Diagnosis | None:
        """What to say of a task that needs this cluster, or None if the cluster takes work."""
        if self.busy:
            what = _("It needs a queue worker, and all the workers of %(name)r are busy with other work.")
            advice = _("If that lasts, add workers.")
        elif self.live:
            return None
        elif not self.configured:
            what, advice = _("It needs a queue worker, and none is set up."), queues.get().why_unusable(self.name)
        elif self.swept_at is None:
            what = _("It needs a queue worker, and none has been seen yet for the queue named %(name)r.")
            advice = self.how_to_start
        else:
            what, advice = _("It needs a queue worker, and the workers of %(name)r have stopped."), self.how_to_start
        return Diagnosis(what % {"name": self.name}, advice)

    @property
    def how_to_start(self) -> str:
        advice = _(
            "Start the workers with %(start)s, as a service that stays up. If they are running already, %(sync)s, "
            "which is safe to repeat. It restores the schedule on which they look for tasks."
        )
        return advice % {"start": queues.get().start_command(self.name), "sync": commands.step("sync")}


def needs_worker(task: Task) -> bool:
    return task.enabled and task.name != WATCHDOG and (task.heavy or conf.mode() == "queue")
