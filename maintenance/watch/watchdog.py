"""The built-in task that turns problems into alerts, delivers them, and prunes the tables."""

import time
from typing import Any

from django.utils.translation import gettext as _

from maintenance import conf, runner, text
from maintenance.declare.decorator import task
from maintenance.process import log
from maintenance.rules import admission, incidents
from maintenance.rules.health import GRACE
from maintenance.rules.options import WATCHDOG
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.store import database, facts, outbox, prune
from maintenance.store.facts import Kind
from maintenance.watch import delivery, http, report
from maintenance.watch.report import Report, TaskReport

_VERIFY_WITHIN = 86400.0
_PRUNE_FOR = 5.0


# A little under a minute, so that each sweep or crontab line that comes a minute later finds it due.
@task(name=WATCHDOG, at_least_every=55, timeout=300)
def watchdog(run: RunContext) -> int:
    """Raises one alert when a problem begins and one when it ends, delivers them, and prunes the history."""
    work = run._work
    now = report.build(create=True)
    if lapsed := [each for each in now.tasks.values() if each.state.lapsed]:
        for each in lapsed:
            runner.reap(each.task, each.state)
        now = report.build()
    done = _raise_alerts(work, now)
    done += delivery.deliver(forced=work.knock.forced, check_in=run.check_in)
    if conf.get().PING_URL and now.well and not delivery.muted and not outbox.undelivered().exists():
        try:
            http.call(conf.get().PING_URL)
        except http.DeliveryError as error:
            # The service behind the URL raises the alarm when pings stop.
            log.info("PING_URL was not reached: %s", text.describe(error))
    _prune(work, run)
    return done


def _raise_alerts(work: ActiveRun, now: Report) -> int:
    automatic = not work.knock.forced
    unverified = {
        name: entry
        for name, each in now.tasks.items()
        if (entry := _first_chance(each, now, work.knock.trigger == "request" and automatic))
    }
    # Subjects that are well are listed too: that is how their incidents close.
    sentences: dict[str, dict[str, str]] = {
        subject: {} for subject in now.memory.get("incidents", {}) if subject.startswith("/")
    }
    sentences |= {problem.subject: {problem.kind: problem.why} for problem in now.site_problems}
    paused = [name for name, each in now.tasks.items() if each.state.paused]
    for name, each in now.tasks.items():
        if not each.state.paused:
            sentences[name] = {str(problem): why for problem, why in each.problems.items()}
            if name in unverified and now.now - max(unverified[name][1], each.state.resumed_at) > _VERIFY_WITHIN:
                sentences[name]["unverified"] = _(
                    "Its new code has not had a good run in 24 hours. See `manage.py maintenance verify`."
                )
    known, changes = incidents.review(now.memory.get("incidents", {}), sentences, paused, now.now)

    chances = [*now.memory.get("chances", []), *([now.now] if automatic else [])]
    old = [at for at in chances if at <= now.now - GRACE]
    memory = {"incidents": known, "unverified": unverified, "chances": old[-1:] + chances[len(old) :]}
    if memory != now.memory:
        # Fenced, and one transaction with the alerts: no incident is raised twice, or lost.
        with work.transaction():
            facts.put(Kind.WATCHDOG, memory)
            for subject, problem, opened in changes:
                name = "" if subject.startswith("/") else subject
                if opened:
                    outbox.add(name, problem, sentences[subject][problem])
                else:
                    details = {"problem": problem, "subject": subject.strip("/").replace("/", " ")}
                    outbox.add(name, "recovered", _("The problem %(problem)r of %(subject)s has cleared.") % details)
    return len(changes)


def _first_chance(each: TaskReport, now: Report, traffic: bool) -> list[Any] | None:
    """The task's version and its first chance to run, for as long as that version has never passed."""
    task, state = each.task, each.state
    fared = state.tallies.versions.get(task.version, {})
    if fared.get("passed") or task.name == WATCHDOG or (state.last_reason == "condition" and "first_run" not in fared):
        return None
    remembered: list[Any] | None = now.memory.get("unverified", {}).get(task.name)
    if remembered and remembered[0] == task.version:
        return remembered
    if "first_run" in fared:
        return [task.version, fared["first_run"]]
    if not state.paused and ((task.probability and traffic) or admission.due_at(task, state) <= now.now):
        return [task.version, now.now]
    return None


def _prune(work: ActiveRun, run: RunContext) -> None:
    until = time.monotonic() + _PRUNE_FOR
    for page in prune.pages():
        run.check_in()
        work.knock.pace.between_transactions(database.connection().vendor)
        page.delete()
        if time.monotonic() > until and not work.knock.forced:
            return
