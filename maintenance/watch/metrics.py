"""The report in Prometheus's text format. It holds no error text."""

from collections.abc import Callable, Iterable, Iterator

from maintenance.rules.health import Health
from maintenance.store import outbox
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import Report, TaskReport

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Sample = tuple[dict[str, str], float | None]

_PER_TASK: dict[str, tuple[str, Callable[[TaskReport], float | None]]] = {
    "runs_total": ("Runs, idle ones included.", lambda each: each.state.runs),
    "failures_total": ("Failed runs.", lambda each: each.state.failures),
    "processed_total": ("Items processed.", lambda each: each.state.processed),
    "items_failed_total": ("Failed attempts at items.", lambda each: each.state.items_failed),
    "quarantined_items": ("Items that wait for a person.", lambda each: each.state.quarantined),
    "running": ("1 while a run holds the lock.", lambda each: each.state.running),
    "last_run_timestamp_seconds": ("When the last run started.", lambda each: each.state.last_run),
    "last_success_timestamp_seconds": ("When the last successful run started.", lambda each: each.state.last_success),
    "last_duration_seconds": ("How long the last run took.", lambda each: each.state.last_duration),
}


def render(report: Report) -> str:
    return "".join(line for family in _families(report) for line in _family(*family))


def _families(report: Report) -> Iterator[tuple[str, str, Iterable[Sample]]]:
    tasks = report.tasks.items()
    yield "healthy", "1 when no task and no part of the site has a problem.", [({}, report.well)]
    healths: list[Sample] = [
        ({"task": name, "health": value}, each.health is value) for name, each in tasks for value in Health
    ]
    yield "task_health", "1 for the task's present health.", healths
    for metric, (meaning, read) in _PER_TASK.items():
        yield f"task_{metric}", meaning, [({"task": name}, read(each)) for name, each in tasks]
    with_jobs = [({"task": name}, each) for name, each in tasks if isinstance(each, JobsReport)]
    yield (
        "task_jobs",
        "Jobs, not counting those that have left.",
        [(labels, it.census.present) for labels, it in with_jobs],
    )
    unwell: list[Sample] = [(labels, each.unwell_jobs) for labels, each in with_jobs]
    yield "task_unwell_jobs", "Jobs that have a problem.", unwell
    counters: list[Sample] = []
    balances: list[Sample] = []  # These are gauges, since Prometheus reads a counter that falls as a restart.
    for name, each in tasks:
        for counter, total in each.counters.counters.items():
            falls = total < 0 or counter in each.counters.fallen
            (balances if falls else counters).append(({"task": name, "counter": counter}, total))
    yield "task_reported_total", "Sums of the counters given to run.report().", counters
    yield "task_reported_balance", "Sums of those counters that a run has lowered.", balances
    yield "redis_up", "1 when Redis takes locks.", [({}, report.redis)]
    live: list[Sample] = [({"cluster": each.name}, each.live) for each in report.clusters if each.configured]
    yield "cluster_up", "1 when the cluster is live.", live
    failures: list[Sample] = [({"channel": each.name}, each.failures) for each in report.channels]
    yield "channel_up", "1 when the channel has nothing to retry.", [(labels, not count) for labels, count in failures]
    yield "channel_failures", "Failed calls since the channel was last up.", failures
    yield "alerts_undelivered", "Alerts that some channel has yet to take.", [({}, outbox.undelivered().count())]


def _family(name: str, meaning: str, samples: Iterable[Sample]) -> Iterator[str]:
    yield f"# HELP maintenance_{name} {meaning}\n"
    yield f"# TYPE maintenance_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for labels, value in samples:
        if value is not None:
            pairs = ",".join(f'{label}="{_escape(words)}"' for label, words in labels.items())
            yield f"maintenance_{name}{f'{{{pairs}}}' if pairs else ''} {float(value)!r}\n"


def _escape(words: str) -> str:
    return words.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
