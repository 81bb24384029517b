"""The django-q2 queue. The library is imported only when it is used, because it reads its settings once, on import."""

import inspect
import multiprocessing
import os
import shlex
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Warning
from django.db import connections, router, transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from maintenance import compat
from maintenance.queues.base import SWEEP, WORK, Hooks, Queue, slice_within, time_limit, unknown_cluster
from maintenance.rules import values
from maintenance.rules.options import Task

_OPTIONS = {"save": False, "ack_failure": True, "cached": False}
# The keys that choose a broker, in django-q2's order of precedence.
_BROKERS = ("broker_class", "iron_mq", "sqs", "orm", "mongo", "django_redis", "redis")


class DjangoQ(Queue):
    label = "django-q2"
    _stop_event: Any = None  # In a worker, the event that is set when its cluster is told to stop.

    def install(self, hooks: Hooks) -> None:
        if not apps.is_installed("django_q"):
            return
        from django_q import signals

        working: set[int] = set()

        def enqueuing(task: dict[str, Any], **kwargs: Any) -> None:
            # The scheduler has a process of its own, so it goes on while every worker is busy.
            if task["func"] == SWEEP and self.has_scheduler(cluster := task["args"][0]):
                transaction.on_commit(lambda: hooks.stamp_busy(cluster), using=_schedules().db, robust=True)

        def spawned(**kwargs: Any) -> None:
            # The scheduler's first sweep is half a minute away, and until then the cluster would look stopped.
            if multiprocessing.parent_process():
                self._stop_event = _find_stop_event()
                hooks.stamp_ready(self.this_worker()[0])

        def started(task: dict[str, Any], **kwargs: Any) -> None:
            cluster, parent = self.this_worker()[0], multiprocessing.parent_process()
            if parent and not task.get("sync") and not self.has_scheduler(cluster):
                working.add(os.getpid())
                # A worker outlives a killed cluster, and must not keep it looking alive.
                hooks.keep_stamping(lambda: [cluster] if os.getppid() == parent.pid else [], lambda: bool(working))

        signals.pre_enqueue.connect(enqueuing, weak=False)
        signals.post_spawn.connect(spawned, weak=False)
        signals.pre_execute.connect(started, weak=False)
        if finished := getattr(signals, "post_execute_in_worker", None):  # Older versions lack this signal.
            finished.connect(lambda **kwargs: working.clear(), weak=False)

    def default_cluster(self) -> str:
        return str(_q_cluster().get("cluster_name") or _q_cluster().get("name") or "default")

    def start_command(self, cluster: str) -> str:
        name = "" if cluster == self.default_cluster() else f"Q_CLUSTER_NAME={shlex.quote(cluster)} "
        return f"`{name}python manage.py qcluster`"

    def why_unusable(self, cluster: str) -> str:
        if not apps.is_installed("django_q"):
            return _('Install django-q2, add "django_q" to INSTALLED_APPS, and run `python manage.py qcluster`.')
        if not _q_cluster():
            return _("django-q2 is not configured. Set Q_CLUSTER and run `python manage.py qcluster`.")
        if not _cluster_settings(cluster):
            return _("Q_CLUSTER has sync=True, which uses no workers. Remove it and run `python manage.py qcluster`.")
        if not self.has_scheduler(cluster) and _broker(cluster) != _broker(self.default_cluster()):
            message = _('The cluster %(name)r has its own broker and no scheduler. Give it "scheduler": True.')
            return message % {"name": cluster}
        return ""

    def enqueue(self, task: Task, cluster: str) -> None:
        _send(WORK, task.name, cluster, **({} if task.is_batch else {"timeout": time_limit(task) or -1}))

    def enqueue_sweep(self, cluster: str) -> None:
        _send(SWEEP, cluster, cluster)

    def has_scheduler(self, cluster: str) -> bool:
        return bool(_cluster_settings(cluster).get("scheduler", True))

    def reaches(self, cluster: str) -> bool:
        # async_task() always uses the broker of the cluster that this process was started as.
        return _broker(cluster) == _broker(self.this_worker()[0])

    def this_worker(self) -> tuple[str, type[BaseException]]:
        from django_q.conf import Conf
        from django_q.exceptions import TimeoutException

        return Conf.CLUSTER_NAME, TimeoutException

    def slice_seconds(self, cluster: str) -> float:
        return slice_within(_cluster_settings(cluster).get("timeout"), _cluster_settings(cluster).get("retry"))

    def is_stopping(self) -> bool:
        return bool(self._stop_event and self._stop_event.is_set())

    def worker_count(self, cluster: str) -> int | None:
        return (_cluster_settings(cluster).get("workers") or os.cpu_count()) if _cluster_settings(cluster) else None

    def sync(self, clusters: Collection[str]) -> list[str]:
        if not apps.is_installed("django_q"):
            return []
        if _schedules().model._meta.db_table not in connections[_schedules().db].introspection.table_names():
            return []
        named = sorted(filter(_cluster_settings, clusters))
        kept = []
        for cluster in named:
            wanted = {
                "func": SWEEP,
                "args": repr((cluster,)),
                "kwargs": repr({"q_options": _OPTIONS}),
                "schedule_type": "I",
                "minutes": 1,
                "repeats": -1,
                "cluster": cluster,
                "hook": None,
                "intended_date_kwarg": None,
            }
            name = f"maintenance: {cluster}"[:100]
            rows = _schedules().filter(name=name)
            if not rows.exists():
                rows.create(name=name, **wanted)
            # Two syncs at once may both create a row. Both then agree to keep the first.
            first = min(rows.values_list("pk", flat=True))
            rows.filter(pk__gt=first).delete()
            rows.update(**wanted)
            soon = timezone.now() + timedelta(minutes=2)
            rows.filter(Q(next_run__isnull=True) | Q(next_run__gt=soon)).update(next_run=timezone.now())
            kept.append(name)
        _schedules().filter(func=SWEEP).exclude(name__in=kept).delete()
        return named

    def swept(self, cluster: str) -> None:
        # With catch_up on, django-q2 would replay every minute that the cluster was off.
        now = timezone.now()
        _schedules().filter(func=SWEEP, cluster=cluster, next_run__lt=now - timedelta(minutes=1)).update(next_run=now)

    def checks(self, tasks: Collection[Task], heavy: Collection[Task]) -> Iterator[CheckMessage]:
        given = _q_cluster()
        if heavy and not (given and apps.is_installed("django_q")):
            hint = 'Add "django_q" to INSTALLED_APPS, set Q_CLUSTER and run `python manage.py qcluster`.'
            yield Warning(
                f"These tasks wait for django-q2, which is not set up: {', '.join(task.name for task in heavy)}.",
                hint=hint,
                id="maintenance.W006",
            )
        if not given or not apps.is_installed("django_q"):
            return
        if given.get("sync") and not compat.under_test():
            message = "Q_CLUSTER has sync=True, which would run queued work in the caller, so nothing is queued."
            yield Warning(message, hint="Remove sync, and run `python manage.py qcluster`.", id="maintenance.W007")
        known = [self.default_cluster(), *(given.get("ALT_CLUSTERS") or {})]
        for task in tasks:
            if task.cluster not in known:
                hint = f"Add it to Q_CLUSTER['ALT_CLUSTERS']. {values.suggest(task.cluster, known)}"
                yield unknown_cluster(task, hint)
        for cluster in sorted({task.cluster for task in tasks}):
            if _cluster_settings(cluster) and (why := self.why_unusable(cluster)):
                yield Warning(f"No message can reach the cluster {cluster!r}.", hint=why, id="maintenance.W020")
        yield from _timeout_checks(tasks, heavy)


def _timeout_checks(tasks: Collection[Task], heavy: Collection[Task]) -> Iterator[CheckMessage]:
    found: dict[tuple[str, str], float | None] = {}
    for task in tasks:
        found[task.cluster, f"The cluster {task.cluster!r}"] = None
        # The default hour is only a backstop, so only a timeout that the site chose is compared with retry.
        if task in heavy and not task.is_batch and task.timeout not in (None, Task.timeout):
            found[task.cluster, task.name] = task.timeout
    for (name, subject), timeout in found.items():
        if (
            (cluster := _cluster_settings(name))
            and (timeout := timeout or cluster["timeout"])
            and cluster["retry"] < timeout
        ):
            yield Warning(
                f"{subject} has a timeout of {timeout:g} s, but django-q2 redelivers at retry={cluster['retry']:g}.",
                hint=f"Raise Q_CLUSTER['retry'] above {timeout:g}, or messages pile up behind a long run.",
                id="maintenance.W008",
            )


def _find_stop_event() -> Any:
    """django-q2 does not tell a worker that its cluster is stopping.

    A forked worker still has its parent's calls on its stack, and the event is found there. Without fork, it is not.
    """
    from django_q.cluster import Sentinel

    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Sentinel):
        frame = frame.f_back
    return frame and getattr(frame.f_locals["self"], "stop_event", None)


def _send(path: str, argument: str, cluster: str, **options: int) -> None:
    from django_q.tasks import async_task

    routing = {"cluster": cluster, "sync": False, "group": "maintenance"}
    async_task(path, argument, q_options={**_OPTIONS, **routing, **options})


def _broker(cluster: str) -> list[tuple[str, Any]]:
    given = _cluster_settings(cluster)
    named = [(key, given[key]) for key in _BROKERS if given.get(key)]
    return named if given.get("broker_class") else named[:1]  # A site's own broker class may read any of these keys.


def _q_cluster() -> dict[str, Any]:
    return getattr(settings, "Q_CLUSTER", None) or {}


def _cluster_settings(cluster: str) -> dict[str, Any]:
    """Return the cluster's settings, or an empty dict if nothing may be queued for it."""
    merged = {"retry": 60, "timeout": None, **_q_cluster(), **(_q_cluster().get("ALT_CLUSTERS") or {}).get(cluster, {})}
    return merged if _q_cluster() and apps.is_installed("django_q") and not merged.get("sync") else {}


def _schedules() -> Any:
    model = apps.get_model("django_q", "Schedule")
    return model._default_manager.using(router.db_for_write(model))
