"""The built-in task that turns problems into alerts, delivers them, and prunes the tables."""

import time
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from maintenance import conf, runner
from maintenance.declare import registry
from maintenance.declare.decorator import task
from maintenance.rules import admission, incidents, window
from maintenance.rules.health import GRACE
from maintenance.rules.options import WATCHDOG
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.transaction import fenced
from maintenance.store import controls, copies, database, facts, jobs, outbox, prune
from maintenance.store.facts import Kind
from maintenance.watch import delivery, report
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import Report, TaskReport

_VERIFY_WITHIN = 86400.0
_PRUNE_FOR = 5.0


# A little under a minute, so that each sweep or crontab line that comes a minute later finds it due.
@task(name=WATCHDOG, at_least_every=55, timeout=300)
def watchdog(run: RunContext) -> int:
    """Raises one alert when a problem begins and one when it ends, delivers them, and prunes the history."""
    active = run._active
    snapshot = report.build(create=True)
    if snapshot.copy:
        return _deliver_own_alerts(run, snapshot)
    held = [*(each.state for each in snapshot.tasks.values()), *snapshot.held_jobs]
    if lapsed := {state.name for state in held if state.lapsed}:
        for name, state in jobs.read_named(lapsed).items():
            with suppress(registry.UnknownTask):  # a job whose code is gone
                runner.reap(registry.get(name), state)
        snapshot = report.build()
    if disabled := [name for name, each in snapshot.tasks.items() if not each.task.enabled]:
        controls.note_disabled(disabled)
    done = _raise_alerts(active, snapshot)
    done += delivery.deliver(snapshot.failing, forced=active.request.ask.forced, check_in=run.check_in)
    # A channel that still fails leaves an alert undelivered, and a ping that fails must be tried again.
    if conf.get().PING_URL and snapshot.well_but_for("channel_failing") and not outbox.undelivered().exists():
        delivery.ping(snapshot.failing)
    _prune(run)
    return done


def _deliver_own_alerts(run: RunContext, snapshot: Report) -> int:
    """A copy's problems and older alerts are production's, and its ping would hide production's silence."""
    if not ((copy := copies.check()) and copy.alert_id):
        return 0
    forced = run._active.request.ask.forced
    return delivery.deliver(snapshot.failing, forced=forced, check_in=run.check_in, from_id=copy.alert_id)


def _raise_alerts(active: ActiveRun, snapshot: Report) -> int:
    automatic = not active.request.ask.forced
    traffic = automatic and active.request.trigger == "request"
    unverified = {name: at for name, each in snapshot.tasks.items() if (at := _first_chance(each, snapshot, traffic))}
    # Subjects that are well are listed too: that is how their incidents close.
    known = snapshot.memory.get("incidents", {})
    sentences: dict[str, dict[str, str]] = {subject: {} for subject in known if subject.startswith("/")}
    sentences |= {problem.subject: {problem.kind: problem.why} for problem in snapshot.site_problems if problem.alerts}
    paused = [name for name, each in snapshot.tasks.items() if admission.is_off(each.task, each.state)]
    for name, each in snapshot.tasks.items():
        if name not in paused:
            sentences[name] = {str(problem): why for problem, why in each.problems.items()}
            if name in unverified and snapshot.now - max(unverified[name][1], each.state.resumed_at) > _VERIFY_WITHIN:
                sentences[name]["unverified"] = _(
                    "Its new code has not had a good run in 24 hours. See `manage.py maintenance verify`."
                )
    of_jobs = {name: [*map(str, it.unwell_jobs)] for name, it in snapshot.tasks.items() if isinstance(it, JobsReport)}
    known, changes = incidents.review(known, sentences, paused, snapshot.now, of_jobs)

    chances = [*snapshot.memory.get("chances", []), *([snapshot.now] if automatic else [])]
    old = [at for at in chances if at <= snapshot.now - GRACE]
    memory = {"incidents": known, "unverified": unverified, "chances": old[-1:] + chances[len(old) :]}
    if memory != snapshot.memory:
        # Fenced, and one transaction with the alerts: no incident is raised twice, or lost.
        with fenced(active):
            facts.put(Kind.WATCHDOG, memory)
            for subject, problem, opened in changes:
                name = "" if subject.startswith("/") else subject
                if opened:
                    outbox.add(name, problem, sentences[subject][problem])
                else:
                    details = {"problem": problem, "subject": subject.strip("/").replace("/", " ")}
                    outbox.add(name, "recovered", _("The problem %(problem)r of %(subject)s has cleared.") % details)
    return len(changes)


def _first_chance(each: TaskReport, snapshot: Report, traffic: bool) -> list[Any] | None:
    """The task's version and its first chance to run, for as long as that version has never passed."""
    task, state = each.task, each.state
    fared = state.tallies.versions.get(task.version, {})
    never_wanted = state.last_reason == "condition" and "first_run" not in fared
    no_jobs = isinstance(each, JobsReport) and not each.summary.present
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


def _prune(run: RunContext) -> None:
    request, until = run._active.request, time.monotonic() + _PRUNE_FOR
    for page in prune.pages():
        run.check_in()
        request.pace.between_transactions(one_writer=database.vendor().one_writer)
        page.delete()
        if time.monotonic() > until and not request.ask.forced:
            return
