"""django-q2. No other module knows it, and it is imported only when used, since its settings freeze at import."""

from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Warning
from django.db import connections, router
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from maintenance import compat
from maintenance.queues.base import SWEEP, WORK
from maintenance.rules import values
from maintenance.rules.options import Task

_OPTIONS = {"save": False, "ack_failure": True, "cached": False}
_LONGEST_SLICE = 30.0
_MARGIN = 10


class DjangoQ:
    def default_cluster(self) -> str:
        return str(_given().get("cluster_name") or _given().get("name") or "default")

    def why_unusable(self, cluster: str) -> str:
        if not apps.is_installed("django_q"):
            return _('django-q2 is not installed. Add "django_q" to INSTALLED_APPS and start `manage.py qcluster`.')
        if not _given():
            return _("django-q2 is not configured. Set Q_CLUSTER and start `manage.py qcluster`.")
        if not _settings(cluster):
            return _("Q_CLUSTER has sync=True, which is no cluster. Remove it and start `manage.py qcluster`.")
        return ""

    def enqueue(self, task: Task, cluster: str) -> None:
        from django_q.tasks import async_task

        options: dict[str, Any] = {**_OPTIONS, "cluster": cluster, "sync": False, "group": "maintenance"}
        if not task.is_batch:
            options["timeout"] = min(int(task.timeout) + _MARGIN, 2**31 - 9) if task.timeout else -1
        async_task(WORK, task.name, q_options=options)

    def this_worker(self) -> tuple[str, type[BaseException]]:
        from django_q.conf import Conf
        from django_q.exceptions import TimeoutException

        return Conf.CLUSTER_NAME, TimeoutException

    def slice_seconds(self, cluster: str) -> float:
        # Half of the cluster's limits, which leaves the other half for the item in hand.
        given = _settings(cluster)
        return min([_LONGEST_SLICE, *(given[key] / 2 for key in ("timeout", "retry") if (given.get(key) or 0) > 0)])

    def sync(self, clusters: Collection[str]) -> list[str]:
        if not apps.is_installed("django_q"):
            return []
        if _schedules().model._meta.db_table not in connections[_schedules().db].introspection.table_names():
            return []
        named = sorted(filter(_settings, clusters))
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
        given = _given()
        if heavy and not (given and apps.is_installed("django_q")):
            hint = 'Add "django_q" to INSTALLED_APPS, set Q_CLUSTER and run `manage.py qcluster`.'
            yield Warning(
                f"These tasks wait for django-q2, which is not set up: {', '.join(task.name for task in heavy)}.",
                hint=hint,
                id="maintenance.W006",
            )
        if not given or not apps.is_installed("django_q"):
            return
        if given.get("sync") and not compat.under_test():
            message = "Q_CLUSTER has sync=True, which would run queued work in the caller, so nothing is queued."
            yield Warning(message, hint="Remove sync, and run `manage.py qcluster`.", id="maintenance.W007")
        known = [self.default_cluster(), *(given.get("ALT_CLUSTERS") or {})]
        for task in tasks:
            if task.cluster not in known:
                hint = f"Add it to Q_CLUSTER['ALT_CLUSTERS']. {values.suggest(task.cluster, known)}"
                yield Warning(
                    f"{task.name} names the cluster {task.cluster!r}, which is not configured.",
                    hint=hint,
                    id="maintenance.W010",
                )
        yield from _timeout_checks(tasks, heavy)


def _timeout_checks(tasks: Collection[Task], heavy: Collection[Task]) -> Iterator[CheckMessage]:
    found: dict[tuple[str, str], float | None] = {}
    for task in tasks:
        found[task.cluster, f"The cluster {task.cluster!r}"] = None
        # The default hour is only a backstop, so just a timeout that someone chose is held against retry.
        if task in heavy and not task.is_batch and task.timeout not in (None, Task.timeout):
            found[task.cluster, task.name] = task.timeout
    for (name, subject), timeout in found.items():
        if (cluster := _settings(name)) and (timeout := timeout or cluster["timeout"]) and cluster["retry"] < timeout:
            yield Warning(
                f"{subject} has a timeout of {timeout:g} s, but django-q2 redelivers at retry={cluster['retry']:g}.",
                hint=f"Raise Q_CLUSTER['retry'] above {timeout:g}, or messages pile up behind a long run.",
                id="maintenance.W008",
            )


def _given() -> dict[str, Any]:
    return getattr(settings, "Q_CLUSTER", None) or {}


def _settings(cluster: str) -> dict[str, Any]:
    """A cluster's settings. Empty where nothing may be queued."""
    merged = {"retry": 60, "timeout": None, **_given(), **(_given().get("ALT_CLUSTERS") or {}).get(cluster, {})}
    return merged if _given() and apps.is_installed("django_q") and not merged.get("sync") else {}


def _schedules() -> Any:
    model = apps.get_model("django_q", "Schedule")
    return model._default_manager.using(router.db_for_write(model))
