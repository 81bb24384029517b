"""The counts, runs and failed items that the command and the metrics show, with their times."""

from datetime import UTC, datetime, timedelta

import pytest

TOTALS = "runs failures processed quarantined last_run last_success last_status last_reason last_error"
RUN = "started trigger status reason processed items_failed counters error output host pid release code"
FAILED_ITEM = "key attempts quarantined retry_at error payload"


def _next_repeated_hour():
    """When the clocks in Paris first show 02:30 on the night that they go back, next year."""
    last = datetime(datetime.now(UTC).year + 1, 10, 31, 0, 30, tzinfo=UTC)
    return (last - timedelta(days=last.isoweekday() % 7)).timestamp()


def runs_around_a_clock_change(site):
    name, first = "upgrade.history", _next_repeated_hour()
    site.run(name)
    site.run(name, at=first, failing=["counted"])
    site.run(name, at=first + 3600)
    yield
    site.run(name, at=first + 7200)
    status = site.status(name)
    assert (status["runs"], status["failures"], status["processed"]) == (4, 1, 12)
    started = [datetime.fromisoformat(run["started"]).timestamp() for run in status["recent_runs"][:3]]
    assert started == pytest.approx([first + 7200, first + 3600, first], abs=300)
    assert site.metrics()[f'task_reported_total{{task="{name}",counter="sent"}}'] == 8


def _pick(row, fields):
    return {field: row[field] for field in fields.split()}


def _stored(site, name):
    status = site.status(name)
    return {
        **_pick(status, TOTALS),
        "recent_runs": [_pick(run, RUN) for run in status["recent_runs"]],
        "failed_items": [_pick(item, FAILED_ITEM) for item in status["failed_items"]],
        "jobs": {job["name"]: _pick(job, TOTALS) for job in status.get("jobs", ()) if job["name"] != name},
    }, [run["duration"] for run in status["recent_runs"]]


def everything_that_is_shown(site):
    """It covers what all the other handovers have stored, so it is begun last and carried on first."""
    names = [row["name"] for row in site.command("status") if row["runs"] and "code_is_gone" not in row["name"]]
    before = {name: _stored(site, name) for name in names}
    samples = {
        sample: value
        for sample, value in site.metrics().items()
        if ("_total{" in sample or "_seconds{" in sample) and "code_is_gone" not in sample
    }
    yield
    for name, (shown, durations) in before.items():
        assert _stored(site, name) == (shown, pytest.approx(durations, abs=0.001)), name
    metrics = site.metrics()
    assert {name: metrics.get(name) for name in samples} == pytest.approx(samples, abs=0.001)


SINCE_0_1 = {"clock change": runs_around_a_clock_change, "everything that is shown": everything_that_is_shown}
