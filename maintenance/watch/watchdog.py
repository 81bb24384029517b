"""The built-in task that turns problems into alerts, delivers them, and prunes the tables."""

import time
from functools import partial
from itertools import chain
from typing import Any

from django.utils.translation import gettext as _

from maintenance import conf, runner
from maintenance.declare import registry
from maintenance.declare.decorator import task
from maintenance.rules import admission, incidents, window
from maintenance.rules.health import GRACE
from maintenance.rules.options import WATCHDOG, Task
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.transaction import fenced
from maintenance.store import controls, copies, database, expiry, jobs, key_values, outbox, prune, verdicts
from maintenance.store.key_values import Kind
from maintenance.watch import delivery, form_failures, report
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import Report, TaskReport

_VERIFY_WITHIN = 86400.0
_PRUNE_FOR = 5.0


# A little under a minute, so that each sweep or crontab line that comes a minute later finds it due.
@task(name=WATCHDOG, at_least_every=55, timeout=300)
def watchdog(run: RunContext) -> int:
    """Raises one alert when a problem begins and one when it ends, delivers them, and prunes the history."""
    active = run._active
    for each in registry.tasks().values():
        if each.has_jobs:
            verdicts.renew(each, partial(_give_way, run))
    snapshot = report.build(create=True)
    if snapshot.copy:
        return _deliver_own_alerts(run, snapshot)
    held = [*(each.state for each in snapshot.tasks.values()), *snapshot.held_jobs]
    if lapsed := {state.name for state in held if state.lapsed}:
        for name, state in jobs.read_named(lapsed).items():
            if declared := registry.find(name):
                runner.reap(declared, state)
        snapshot = report.build()
    if disabled := [name for name, each in snapshot.tasks.items() if not each.task.enabled]:
        controls.restart_clocks(disabled)
    done = _raise_alerts(active, snapshot)
    forms = [each for each in snapshot.tasks.values() if isinstance(each, JobsReport) and each.task.form]
    done += sum(form_failures.announce(active, each) for each in forms)
    done += delivery.deliver(snapshot.failing, forced=active.request.mode.forced, check_in=run.check_in)
    # A channel that still fails leaves an alert undelivered, and a ping that fails must be tried again.
    if conf.get().PING_URL and snapshot.well_but_for("channel_failing") and not outbox.undelivered().exists():
        delivery.ping(snapshot.failing)
    _prune(run, [each.task for each in forms])
    return done


def _deliver_own_alerts(run: RunContext, snapshot: Report) -> int:
    """A copy's problems and older alerts are production's, and its ping would hide production's silence."""
    if not ((copy := copies.check()) and copy.alert_id):
        return 0
    forced = run._active.request.mode.forced
    return delivery.deliver(snapshot.failing, forced=forced, check_in=run.check_in, from_id=copy.alert_id)


def _raise_alerts(active: ActiveRun, snapshot: Report) -> int:
    automatic = not active.request.mode.forced
    traffic = automatic and active.request.trigger == "request"
    unverified = {name: at for name, each in snapshot.tasks.items() if (at := _first_chance(each, snapshot, traffic))}
    # Subjects that are well are listed too: that is how their incidents close.
    known = snapshot.memory.get("incidents", {})
    sentences: dict[str, dict[str, str]] = {subject: {} for subject in known if subject.startswith("/")}
    sentences |= {problem.subject: {problem.kind: problem.why} for problem in snapshot.site_problems if problem.alerts}
    paused = [name for name, each in snapshot.tasks.items() if admission.is_off(each.task, each.state)]
    for name, each in snapshot.tasks.items():
        if name not in paused:
            sentences[name] = {str(problem): why for problem, why in each.site_faults.items()}
            if (
                name in unverified
                and snapshot.now - max(unverified[name][1], each.state.pause_changed_at) > _VERIFY_WITHIN
            ):
                sentences[name]["unverified"] = _(
                    "Its new code has not had a good run in 24 hours. See `manage.py maintenance verify`."
                )
    of_jobs = {name: _worst_of_each_job(it) for name, it in snapshot.tasks.items() if isinstance(it, JobsReport)}
    known, changes = incidents.review(known, sentences, paused, snapshot.now, of_jobs)

    chances = [*snapshot.memory.get("chances", []), *([snapshot.now] if automatic else [])]
    old = [at for at in chances if at <= snapshot.now - GRACE]
    memory = {"incidents": known, "unverified": unverified, "chances": old[-1:] + chances[len(old) :]}
    if memory != snapshot.memory:
        # Fenced, and one transaction with the alerts: no incident is raised twice, or lost.
        with fenced(active):
            key_values.put(Kind.WATCHDOG, memory)
            for subject, problem, opened in changes:
                name = "" if subject.startswith("/") else subject
                if opened:
                    outbox.add(name, problem, sentences[subject][problem])
                else:
                    details = {"problem": problem, "subject": subject.strip("/").replace("/", " ")}
                    outbox.add(name, "recovered", _("The problem %(problem)r of %(subject)s has cleared.") % details)
    return len(changes)


def _worst_of_each_job(task: JobsReport) -> list[str]:
    worst = {group.health for group in task.census.groups if not (group.paused or group.left)}
    return [problem.value for problem in task.site_faults if problem in worst]


def _first_chance(each: TaskReport, snapshot: Report, traffic: bool) -> list[Any] | None:
    """The task's version and its first chance to run, for as long as that version has never passed."""
    task, state = each.task, each.state
    fared = state.tallies.versions.get(task.version, {})
    never_wanted = state.last_reason == "condition" and "first_run" not in fared
    no_jobs = isinstance(each, JobsReport) and (task.form or not each.census.present)
    if fared.get("passed") or task.name == WATCHDOG or never_wanted or no_jobs or each.done:
        return None
    remembered: list[Any] | None = snapshot.memory.get("unverified", {}).get(task.name)
    if remembered and remembered[0] == task.version:
        return remembered
    if "first_run" in fared:
        return [task.version, fared["first_run"]]
    wanted = (task.probability and traffic) or admission.due_at(task, state) <= snapshot.now
    closed = task.window and window.next_open(task.window, task.timezone, snapshot.now) > snapshot.now
    if wanted and not closed and not admission.is_off(task, state):
        return [task.version, snapshot.now]
    return None


def _prune(run: RunContext, forms: list[Task]) -> None:
    """The jobs of for_each expire in their task's rounds instead, when their subjects are known to be gone."""
    until = time.monotonic() + _PRUNE_FOR
    for delete_page in chain((page.delete for page in prune.pages()), *map(expiry.pages, forms)):
        _give_way(run)
        delete_page()
        if time.monotonic() > until and not run._active.request.mode.forced:
            return


def _give_way(run: RunContext) -> None:
    run.check_in()
    run._active.request.pace.between_transactions(one_writer=database.vendor().one_writer)
