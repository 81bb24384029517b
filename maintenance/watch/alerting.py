"""Raises an alert for each problem that has begun or ended since the watchdog's last run."""

from django.utils.translation import gettext as _

from maintenance.rules import incidents, labels
from maintenance.rules.health import GRACE
from maintenance.rules.incidents import Problem
from maintenance.run.active import ActiveRun
from maintenance.run.transaction import fenced
from maintenance.store import incidents as stored_incidents
from maintenance.store import key_values, outbox
from maintenance.store.key_values import Kind
from maintenance.watch import unverified
from maintenance.watch.findings import Findings
from maintenance.watch.report import Report


def raise_alerts(watchdog: ActiveRun, report: Report) -> int:
    """Return how many alerts were raised."""
    automatic = not watchdog.request.mode.forced
    traffic = automatic and watchdog.request.trigger == "request"
    known_chances = unverified.read()
    chances = {
        name: chance
        for name, task in report.tasks.items()
        if (chance := unverified.first_chance(task, known_chances.get(name), report.now, traffic=traffic))
    }
    late = {name for name, task in report.tasks.items() if unverified.is_late(task, chances.get(name), report.now)}
    known = stored_incidents.read()
    findings = Findings(report, known, late)
    kept, changes = incidents.review(known, findings.by_problem, report.now)
    if automatic or kept != known or chances != known_chances:
        # The incidents and their alerts share one fenced transaction, so no alert is raised twice or lost.
        with fenced(watchdog):
            if automatic:
                key_values.put(Kind.TRIGGER_TIMES, _with_this_trigger(report))
            if chances != known_chances:
                key_values.put(Kind.FIRST_CHANCES, chances)
            stored_incidents.write(known, kept)
            for problem, began in changes:
                if began:
                    outbox.add(problem.task, problem.kind, findings.explanations[problem])
                else:
                    outbox.add(problem.task, "recovered", _recovery(problem))
    return len(changes)


def _with_this_trigger(report: Report) -> list[float]:
    """Health needs the latest trigger that is at least GRACE old, so that one and all newer ones are kept."""
    old = [at for at in report.trigger_times if at <= report.now - GRACE]
    return [*old[-1:], *report.trigger_times[len(old) :], report.now]


def _recovery(problem: Problem) -> str:
    details = {"problem": labels.of(problem.kind), "subject": problem.task or problem.service or _("the site")}
    return _("The problem “%(problem)s” of %(subject)s has cleared.") % details
