"""The health of every task and of the site, from a few queries. Every reader starts here."""

from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from maintenance import conf, queues, text
from maintenance.declare import registry
from maintenance.rules import words
from maintenance.rules.health import GRACE, Health, HealthContext
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.store import access, clock, clusters, copies, jobs, key_values, outbox, redis_lock
from maintenance.store.key_values import Kind
from maintenance.watch import delivery, job_reports, staleness
from maintenance.watch.channel_health import ChannelReport
from maintenance.watch.task_report import TaskReport as TaskReport

_BUSY_WITHIN = 90.0  # Given traffic or a cluster, the watchdog runs more often than this.


@dataclass(frozen=True)
class ClusterReport:
    name: str
    configured: bool
    stamped: float | None
    live: bool
    busy: bool  # live, but every worker has some other job


@dataclass(frozen=True)
class SiteProblem:
    subject: str  # never a valid task name
    kind: str
    why: str
    alerts: bool = True  # False while it may yet pass by itself


@dataclass(frozen=True)
class Report:
    now: float
    tasks: dict[str, TaskReport]
    removed: list[State]  # stored, but no longer in the code
    clusters: list[ClusterReport]
    redis: bool | None  # None where none is configured
    memory: dict[str, Any]  # the watchdog's
    site_problems: list[SiteProblem]
    channels: list[ChannelReport]
    failing: dict[str, delivery.Failure]  # what is stored of them
    held_jobs: list[State]
    copy: copies.Copy | None  # None on the real site

    @property
    def well(self) -> bool:
        return self.well_but_for("")

    def well_but_for(self, kind: str) -> bool:
        tasks_well = not any(each.site_faults for each in self.tasks.values())
        return tasks_well and all(problem.kind == kind for problem in self.site_problems)


def build(*, probe: bool = False, create: bool = False) -> Report:
    """A probe also counts a due task that nothing came to run, and tries a write. Only `create` stores anything."""
    declared = registry.tasks()
    write_error = access.write_error() if probe else None
    known = jobs.read_all(create=declared if create and not write_error else ())
    found = key_values.of_kinds(Kind.CLUSTER, Kind.STALE, Kind.WATCHDOG, Kind.CHANNELS)
    now = clock.now()
    memory = found[Kind.WATCHDOG][0].value if found[Kind.WATCHDOG] else {}
    last_trigger_seen_at = (
        now if probe else max((at for at in memory.get("chances", ()) if at <= now - GRACE), default=0.0)
    )
    stamps = {fact.value: fact.seen for fact in found[Kind.CLUSTER]}
    with_jobs = any(task.has_jobs for task in declared.values())
    unswept = any(now - stamps.get(task.cluster, now) >= clusters.LIVE_FOR for task in declared.values())
    held = jobs.read_held_jobs() if with_jobs or unswept else []
    by_cluster = {}
    for name in sorted(registry.clusters()):
        standing = clusters.standing(name, stamps, [*known.values(), *held])
        configured = not queues.get().why_unusable(name)
        live, busy = standing is not clusters.Standing.ABSENT, standing is clusters.Standing.BUSY
        by_cluster[name] = ClusterReport(name, configured, stamps.get(name), live, busy)
    stale = staleness.by_task(found[Kind.STALE], now)
    tasks: dict[str, TaskReport] = {}
    copy = copies.current()
    is_busy = any(now - at < _BUSY_WITHIN for at in memory.get("chances", ()))
    for name, task in declared.items():
        context = HealthContext(
            last_trigger_seen_at=last_trigger_seen_at,
            no_worker=why_no_worker(by_cluster[task.cluster]) if needs_worker(task) else "",
            stale=stale.get(name) or stale.get("", ""),
            site_is_busy=is_busy,
            copy_noticed_at=copy.noticed_at if copy and name != WATCHDOG else None,
        )
        state = known.get(name) or State.unseen(task.id, now)
        tasks[name] = (job_reports.of if task.has_jobs else TaskReport.of)(task, state, context)
    redis = redis_lock.is_reachable()
    # The watchdog can run on any live cluster, so its own may be down if no other task needs it.
    spare = any(each.live for each in by_cluster.values())
    needed = {task.cluster for task in declared.values() if task.enabled and (task.name != WATCHDOG or not spare)}
    site_problems = _site_problems(redis, [by_cluster[name] for name in sorted(needed)], now)
    if copy:
        # The sweeps that a copy has on record were production's, so their age says nothing about its own workers.
        others = [problem for problem in site_problems if problem.kind != "cluster_down"]
        site_problems = [SiteProblem("/copy", "copy", words.why_copy(copy.differences), alerts=False), *others]
    delivers = not copy and tasks[WATCHDOG].health not in (Health.DISABLED, Health.PAUSED)
    if probe and delivers and outbox.undelivered().filter(raised__lt=now - GRACE).exists():
        why = _("Alerts have waited over 10 minutes for delivery. Run `manage.py maintenance test-alert`.")
        site_problems.append(SiteProblem("/alerts", "undelivered", why))
    if write_error:
        why = _("Nothing can run, because the database is read-only: %(error)s") % {"error": text.describe(write_error)}
        site_problems.insert(0, SiteProblem("/database", "database_read_only", why))
    stored = found[Kind.CHANNELS][0].value if found[Kind.CHANNELS] else {}
    failing = {name: stored[name] for name in delivery.watched() if name in stored}
    channels = [ChannelReport.of(name, failing.get(name, {}), now) for name in delivery.watched()]
    site_problems += [
        SiteProblem(f"/channel/{each.name}", "channel_failing", each.why(now), alerts=each.lasting)
        for each in channels
        if each.unwell
    ]
    removed = [state for name, state in sorted(known.items()) if name not in declared]
    return Report(
        now, tasks, removed, list(by_cluster.values()), redis, memory, site_problems, channels, failing, held, copy
    )


def find(snapshot: Report, task: Task) -> TaskReport | None:
    """The report of a task, or of one of its jobs if that is stored."""
    whole = snapshot.tasks[task.task_name]
    if not task.is_job:
        return whole
    return next(iter(whole.jobs([task.name])), None) if isinstance(whole, job_reports.JobsReport) else None


def needs_worker(task: Task) -> bool:
    return task.enabled and task.name != WATCHDOG and (task.heavy or conf.mode() == "queue")


def why_no_worker(cluster: ClusterReport) -> str:
    details = {"name": cluster.name, "start": queues.get().start_command(cluster.name)}
    if cluster.busy:
        return _("every worker of %(name)r is busy with other jobs. If that lasts, add workers.") % details
    if cluster.live:
        return ""
    if not cluster.configured:
        return queues.get().why_unusable(cluster.name)
    if cluster.stamped is None:
        return (
            _("the cluster %(name)r has never swept. Run `manage.py maintenance sync` and start %(start)s.") % details
        )
    return _("the cluster %(name)r has stopped. Start %(start)s.") % details


def _site_problems(redis: bool | None, named: list[ClusterReport], now: float) -> list[SiteProblem]:
    found = []
    if redis is False:
        why = _("Redis is unreachable. Tasks go on under the database claim. Check the Redis server.")
        found.append(SiteProblem("/redis", "redis_down", why))
    for cluster in named:
        if cluster.configured and cluster.stamped and not cluster.live:
            why = _("The %(queue)s cluster %(name)r has stopped: its last sweep was %(when)s. Start %(start)s.")
            details = {"name": cluster.name, "when": words.relative(cluster.stamped, now)}
            details |= {"queue": queues.get().label, "start": queues.get().start_command(cluster.name)}
            found.append(SiteProblem(f"/cluster/{cluster.name}", "cluster_down", why % details))
    if error := conf.get().mode_error:
        why = _("No request runs a task until this is corrected: %(error)s") % {"error": error}
        found.append(SiteProblem("/settings", "misconfigured", why))
    elif errors := [*conf.get().errors, *registry.errors()]:
        why = _("A setting is being ignored: %(error)s Run `manage.py check`.") % {"error": errors[0]}
        found.append(SiteProblem("/settings", "misconfigured", why))
    return found
