"""The health of every task and of the site, from a few queries. Every reader starts here."""

from dataclasses import dataclass

from maintenance.declare import registry
from maintenance.rules import admission
from maintenance.rules.health import GRACE, Health, HealthContext
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.store import access, clock, clusters, copies, jobs, key_values, redis_lock
from maintenance.store.key_values import Kind
from maintenance.watch import channel_health, job_reports, site_problems, staleness
from maintenance.watch.channel_health import ChannelReport
from maintenance.watch.cluster_health import ClusterReport
from maintenance.watch.cluster_health import needs_worker as needs_worker
from maintenance.watch.site_problems import SiteProblem
from maintenance.watch.task_report import TaskReport as TaskReport

_BUSY_WITHIN = 90.0  # Given traffic or a cluster, the watchdog runs more often than this.


@dataclass(frozen=True)
class Report:
    now: float
    tasks: dict[str, TaskReport]
    removed: list[State]  # The tasks that are stored, but no longer in the code.
    site_problems: list[SiteProblem]
    clusters: list[ClusterReport]
    channels: list[ChannelReport]
    redis: bool | None  # Whether Redis is reachable. None where none is configured.
    copy: copies.Copy | None  # None on the real site.
    trigger_times: list[float]  # When the watchdog lately ran by itself, which shows that traffic or a worker came.

    @property
    def tasks_are_well(self) -> bool:
        return not any(each.site_faults for each in self.tasks.values())

    @property
    def well(self) -> bool:
        return self.tasks_are_well and not self.site_problems


def build(*, probe: bool = False, create: bool = False) -> Report:
    """A probe also counts a due task that nothing came to run, and tries a write. Only `create` stores anything."""
    declared = registry.tasks()
    write_error = access.write_error() if probe else None
    states = jobs.read_all(create=declared if create and not write_error else ())
    stored = key_values.of_kinds(Kind.STALE, Kind.TRIGGER_TIMES, Kind.FILES_FAILED)
    now, copy = clock.now(), copies.current()
    trigger_times = [at for known in stored[Kind.TRIGGER_TIMES] for at in known.value]
    last_trigger_seen_at = now if probe else max((at for at in trigger_times if at <= now - GRACE), default=0.0)
    site_is_busy = any(now - at < _BUSY_WITHIN for at in trigger_times)
    stale = staleness.by_task(stored[Kind.STALE], now)

    cluster_rows = clusters.read(sorted(registry.clusters()))
    held_jobs = jobs.read_held_jobs() if any(map(clusters.has_fallen_silent, cluster_rows)) else []
    by_cluster = {row.name: ClusterReport.of(row, [*states.values(), *held_jobs]) for row in cluster_rows}

    tasks: dict[str, TaskReport] = {}
    for name, task in declared.items():
        context = HealthContext(
            last_trigger_seen_at=last_trigger_seen_at,
            no_worker=by_cluster[task.cluster].why_no_worker if needs_worker(task) else None,
            stale=stale.get(name) or stale.get(""),
            site_is_busy=site_is_busy,
            copy_noticed_at=copy.noticed_at if copy and name != WATCHDOG else None,
        )
        state = states.get(name) or State.unseen(task.id, now)
        tasks[name] = (job_reports.of if task.has_jobs else TaskReport.of)(task, state, context)

    redis, channels = redis_lock.is_reachable(), channel_health.read(now)
    delivers = not copy and tasks[WATCHDOG].health not in (Health.DISABLED, Health.PAUSED)
    switched_off = {name for name, each in tasks.items() if admission.is_off(each.task, each.state)}
    problems = [
        *site_problems.of_database(write_error),
        *site_problems.of_copy(copy),
        *site_problems.of_redis(redis),
        # The sweeps that a copy has on record were production's, so their age says nothing about its own workers.
        *(() if copy else site_problems.of_clusters(list(by_cluster.values()), now)),
        *site_problems.of_settings(),
        *(site_problems.of_waiting_alerts(now) if probe and delivers else ()),
        *(site_problems.of_files(now, switched_off) if stored[Kind.FILES_FAILED] and not copy else ()),
        *site_problems.of_channels(channels, now),
    ]
    removed = [state for name, state in sorted(states.items()) if name not in declared]
    return Report(now, tasks, removed, problems, list(by_cluster.values()), channels, redis, copy, trigger_times)


def find(snapshot: Report, task: Task) -> TaskReport | None:
    """The report of a task, or of one of its jobs if that job is stored."""
    whole = snapshot.tasks[task.task_name]
    if not task.is_job:
        return whole
    return next(iter(whole.jobs([task.name])), None) if isinstance(whole, job_reports.JobsReport) else None
