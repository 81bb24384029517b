"""The built-in task that turns problems into alerts, delivers them, and prunes the tables."""

import time
from functools import partial
from itertools import chain

from maintenance import conf, runner
from maintenance.batch.files import removal
from maintenance.declare import registry
from maintenance.declare.decorator import task
from maintenance.rules.options import WATCHDOG, Task
from maintenance.run.context import RunContext
from maintenance.store import controls, copies, database, deliveries, expiry, jobs, outbox, prune, verdicts
from maintenance.watch import alerting, delivery, form_failures, report
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import Report
from maintenance.watch.site_problems import CHANNEL_FAILING

_PRUNE_FOR = 5.0


# A little under a minute, so that each sweep or crontab line that comes a minute later finds it due.
@task(name=WATCHDOG, at_least_every=55, timeout=300)
def watchdog(run: RunContext) -> int:
    """Raises one alert when a problem begins and one when it ends, delivers them, and prunes the history."""
    active = run._active
    deliver = partial(delivery.deliver, forced=active.request.mode.forced, check_in=run.check_in)
    for each in registry.tasks().values():
        if each.has_jobs:
            verdicts.renew(each, partial(_give_way, run))
    snapshot = report.build(create=True)
    if snapshot.copy:
        # A copy's problems and older alerts are production's, and its ping would hide production's silence.
        copy = copies.check()
        return deliver(from_id=copy.alert_id) if copy and copy.alert_id else 0
    if _reap_dead_runs(snapshot):
        snapshot = report.build()
    if disabled := [name for name, each in snapshot.tasks.items() if not each.task.enabled]:
        controls.restart_clocks(disabled)
    forms = [each for each in snapshot.tasks.values() if isinstance(each, JobsReport) and each.task.form]
    raised = alerting.raise_alerts(active, snapshot) + sum(form_failures.announce(active, each) for each in forms)
    delivered = deliver()
    if conf.get().PING_URL:
        _ping_if_all_is_well(snapshot)
    _prune(run, [each.task for each in forms])
    removal.left_over(active)  # This comes last, so that a slow storage holds up no alert.
    return raised + delivered


def _reap_dead_runs(snapshot: Report) -> bool:
    """Record the failure of each run whose lease has lapsed. Returns whether there was one."""
    held_jobs = jobs.read_held_jobs() if any(each.task.has_jobs for each in snapshot.tasks.values()) else []
    states = [*(each.state for each in snapshot.tasks.values()), *held_jobs]
    if lapsed := {state.name for state in states if state.lapsed}:
        for name, state in jobs.read_named(lapsed).items():
            if declared := registry.find(name):
                runner.reap(declared, state)
    return bool(lapsed)


def _ping_if_all_is_well(snapshot: Report) -> None:
    if not snapshot.tasks_are_well or any(problem.kind != CHANNEL_FAILING for problem in snapshot.site_problems):
        return
    # The channels are read again, because the snapshot is from before this run's deliveries.
    failures = deliveries.failures().in_bulk()
    if failures.keys().isdisjoint(delivery.usable_channels()) and not outbox.undelivered().exists():
        delivery.ping(failures.get(delivery.PING))


def _prune(run: RunContext, forms: list[Task]) -> None:
    """The jobs of for_each expire in their task's rounds instead, when their subjects are known to be gone."""
    until = time.monotonic() + _PRUNE_FOR
    for delete_page in chain((page.delete for page in prune.pages(delivery.watched())), *map(expiry.pages, forms)):
        _give_way(run)
        delete_page()
        if time.monotonic() > until and not run._active.request.mode.forced:
            return


def _give_way(run: RunContext) -> None:
    """Between two transactions, renew the lease and let visitors write."""
    run.check_in()
    run._active.request.pace.between_transactions(one_writer=database.vendor().one_writer)
