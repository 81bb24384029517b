"""Raises one alert for a form job that has failed.

Such a job stays failing until someone dismisses it. An incident for it would hide the next job's failure.
"""

from django.utils.translation import ngettext

from maintenance.models import Control
from maintenance.rules.health import Health
from maintenance.run.active import ActiveRun
from maintenance.run.transaction import fenced
from maintenance.store import database, jobs, outbox
from maintenance.watch.job_reports import JobsReport

_MOST_AT_ONCE = 500
# The jobs whose present series of failures began after their last alert.
_NOT_ANNOUNCED = jobs.Condition(
    "s.consecutive_failures > 0 AND c.alerted_failure <= s.failures - s.consecutive_failures"
)


def announce(watchdog: ActiveRun, report: JobsReport) -> int:
    """Return how many alerts were raised."""
    if Health.FAILING not in report.problems or not report.unwell:
        return 0
    candidates = jobs.read_where(
        jobs.of_task(report.task.name) & _NOT_ANNOUNCED, f"ORDER BY s.name LIMIT {_MOST_AT_ONCE}"
    )
    failed = [job for job in map(report.census.report, candidates) if job.unwell and Health.FAILING in job.problems]
    if not failed:
        return 0
    message = ngettext("%(name)s: %(why)s", "%(n)d jobs have failed. %(name)s: %(why)s", len(failed))
    details = {"n": len(failed), "name": failed[0].task.name, "why": failed[0].problems[Health.FAILING]}
    with fenced(watchdog):
        outbox.add(report.task.name, Health.FAILING.value, message % details)
        for job in failed:
            database.rows(Control).filter(name=job.state.name).update(alerted_failure=job.state.failures)
    return 1
