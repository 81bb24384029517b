"""django-q2: the sweeper, the worker and the queue. The only module that imports it, and only when used.

Schedule rows and queued messages name `sweep` and `work` by their dotted paths, so those must stay.
"""

import time
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.db import Error, router
from django.db.models import Q
from django.utils import timezone

from maintenance import conf, runner, text
from maintenance.declare import registry
from maintenance.declare.registry import Task
from maintenance.process import log
from maintenance.rules import admission
from maintenance.rules.options import WATCHDOG
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.run.pace import Pace, SharedPace
from maintenance.run.request import RunRequest, Trigger
from maintenance.store import clusters, controls, database, jobs
from maintenance.watch import staleness

_SWEEP, _WORK = f"{__name__}.sweep", f"{__name__}.work"
_OPTIONS = {"save": False, "ack_failure": True, "cached": False}
_LONGEST_SLICE = 30.0
_MARGIN = 10
_OUTAGE_POLL = 0.5


def sweep(cluster: str) -> None:
    """Each minute: stamp the cluster as alive, reap lapsed leases, and queue what is due."""
    clusters.stamp(cluster)
    staleness.check_self()
    # With catch_up on, django-q2 would replay every minute that the cluster was off.
    now = timezone.now()
    _schedules().filter(func=_SWEEP, cluster=cluster, next_run__lt=now - timedelta(minutes=1)).update(next_run=now)
    tasks = registry.tasks()
    known = jobs.read_all(create=tasks)
    for name, task in tasks.items():
        state = runner.reap(task, known[name])
        if (task.cluster == cluster or name == WATCHDOG) and admission.may_start(
            task, runner.localise(task, state), worker=True
        ):
            _enqueue(task, state, cluster)


def work(name: str) -> None:
    """One run, or one slice of a batch. The message has only the name: the state row says what is owed."""
    from django_q.conf import Conf
    from django_q.exceptions import TimeoutException

    if name not in registry.tasks():
        log.warning("This worker has no task named %s, so it is left for one with newer code.", text.line(name))
        return
    task, cluster = registry.get(name), Conf.CLUSTER_NAME
    try:
        controls.expire_mark(name)
    except Error:
        _requeue_after_outage(task, cluster)
        return
    staleness.check_self()
    seconds = _slice_seconds(cluster)
    # A page must end or give way within a second, when PostgreSQL would fail a visitor who is deadlocked with it.
    pace: Pace = (
        SharedPace() if database.connection().vendor == "sqlite" else SharedPace(page_seconds=min(seconds / 4, 0.5))
    )
    knock = RunRequest(
        trigger=Trigger.SCHEDULE,
        cluster=cluster,
        budget=seconds,
        pace=pace,
        interrupts={TimeoutException: Reason.TIMEOUT},
    )
    result, state = runner.attempt(task, knock)
    if result.status != "skipped":
        # Sweeps may have waited behind this run, and the cluster must not look stopped meanwhile.
        clusters.stamp(cluster)
    if result.reason is Reason.BUDGET and state:
        _enqueue(task, state, cluster)


def offer(task: Task, state: State) -> bool:
    """Queue the task if its cluster is live. True if a message is on its way."""
    return state.queued or (clusters.is_live(task.cluster) and _enqueue(task, state, task.cluster))


def sync_schedules() -> list[str]:
    """Leave exactly one good sweeper row for each cluster that tasks name. Returns those clusters."""
    if not apps.is_installed("django_q") or not database.is_migrated(_schedules().model):
        return []
    named = sorted(name for name in {task.cluster for task in registry.tasks().values()} if conf.cluster(name))
    kept = []
    for cluster in named:
        wanted = {
            "func": _SWEEP,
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
    _schedules().filter(func=_SWEEP).exclude(name__in=kept).delete()
    return named


def _enqueue(task: Task, state: State, cluster: str) -> bool:
    from django_q.tasks import async_task

    # Marked for a lease at first: this process may die, or lose the database, before the message is sent.
    if state.queued or not controls.mark_queued(state, min(task.lease, controls.QUEUED_FOR)):
        return True
    options: dict[str, Any] = {**_OPTIONS, "cluster": cluster, "sync": False, "group": "maintenance"}
    if not task.is_batch:
        options["timeout"] = min(int(task.timeout) + _MARGIN, 2**31 - 9) if task.timeout else -1
    try:
        async_task(_WORK, task.name, q_options=options)
    except Exception as error:
        log.warning("%s could not be queued: %s", task.name, text.describe(error))
        return False
    controls.extend_mark(state)
    return True


def _requeue_after_outage(task: Task, cluster: str) -> None:
    """This message is spent, and its mark would keep the task waiting for minutes after the database is back."""
    give_up_at = time.monotonic() + _slice_seconds(cluster)
    while True:
        database.reset()
        time.sleep(_OUTAGE_POLL)
        try:
            controls.expire_mark(task.name)
            _enqueue(task, jobs.read(task.name), cluster)
            return
        except Error:
            if time.monotonic() > give_up_at:
                raise


def _slice_seconds(cluster: str) -> float:
    """Half of the cluster's limits, which leaves the other half for the item in hand."""
    given = conf.cluster(cluster) or {}
    return min([_LONGEST_SLICE, *(given[key] / 2 for key in ("timeout", "retry") if (given.get(key) or 0) > 0)])


def _schedules() -> Any:
    model = apps.get_model("django_q", "Schedule")
    return model._default_manager.using(router.db_for_write(model))
