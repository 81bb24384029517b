"""What to tell a person about each problem. rules/health.py decides which problems a task has.

The reader may never have seen the manual, so these sentences avoid its terms, and each command in them is whole.
"""

from dataclasses import dataclass

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.rules import admission, brake, commands
from maintenance.rules.brake import HeldBy, Hold
from maintenance.rules.options import MOST_ISOLATED, Task
from maintenance.rules.setbacks import Setback
from maintenance.rules.state import State
from maintenance.rules.words import joined, sentence, span


@dataclass(frozen=True)
class Diagnosis:
    what: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.what} {self.advice}".strip()

    def after(self, start: str) -> "Diagnosis":
        """The same diagnosis, with these words before it."""
        return Diagnosis(f"{start} {self.what}", self.advice)


def hung_item(task: Task) -> Diagnosis:
    what = _("One of its items hung for longer than the time limit of %(span)s. The other items are still handled.")
    return Diagnosis(what % {"span": span(task.timeout or 0)}, _to_see_which_item(task))


def hung_run(task: Task) -> Diagnosis:
    what = _("A run hung for longer than the time limit of %(span)s.") % {"span": span(task.timeout or 0)}
    advice = _("Restart the process in which it hung. To see the host and process of that run, %(status)s.")
    return Diagnosis(what, advice % _steps(task))


def waits_for_approval(task: Task, hold: Hold) -> Diagnosis:
    if hold.by is HeldBy.AT_MOST:
        advice = _("To let it handle the rest, %(approve)s. To drop the rest, %(cancel)s.")
    else:
        advice = _(
            "If that work is intended, %(approve)s. If not, leave it waiting until its code or settings are fixed."
        )
    if hold.deletions:
        safe = _("Nothing more is deleted while it waits.") if hold.done else _("None of that has been deleted yet.")
        advice = joined(safe, _("It is safe to wait, but deleting cannot be undone."), advice)
    # The task's name approves all of its jobs that wait.
    steps = {verb: commands.step(verb, task.task_name) for verb in ("approve", "cancel")}
    return Diagnosis(" ".join(brake.explained(hold)), advice % steps)


def failing(task: Task, state: State) -> Diagnosis:
    no_retry = "" if admission.will_run_again(task, state) else _("No retry is scheduled.")
    fix = _("If the cause can be fixed, fix it and then %(run)s.") if task.form else _("Fix the cause, then %(run)s.")
    return _failed(task, state, joined(no_retry, fix))


def _failed(task: Task, state: State, advice: str) -> Diagnosis:
    if task.form:
        advice += " " + _("If it cannot be fixed, %(cancel)s to give up on this job.")
    return Diagnosis(_failed_runs(state), advice % _steps(task))


def _failed_runs(state: State) -> str:
    what = ngettext(
        "The error in its last run was: %(error)s",
        "Its last %(n)d runs failed. The latest error was: %(error)s",
        state.consecutive_failures,
    )
    return what % {"n": state.consecutive_failures, "error": sentence(state.last_error)}


def of_setback(task: Task, state: State, setback: Setback) -> Diagnosis:
    if setback is Setback.LAST_RUN_FAILED:
        if admission.is_off(task, state) or not admission.will_run_again(task, state):
            return failing(task, state)
        advice = _("Its next run tries again. If the error will not go away by itself, fix the cause, then %(run)s.")
        return _failed(task, state, advice)
    if task.is_batch:
        what = _("It could not handle some of its items, and will try them again automatically.")
        return Diagnosis(what, _("To see those items and their errors, %(status)s.") % _steps(task))
    what = ngettext(
        "Its last run finished, but reported that %(n)d item failed.",
        "Its last run finished, but reported that %(n)d items failed.",
        state.last_items_failed,
    )
    advice = _("Only its own code knows which items, so look in the site's log.")
    return Diagnosis(what % {"n": state.last_items_failed}, advice)


def throttled(state: State, seconds: float) -> Diagnosis:
    what = _("For the last %(span)s it has done no work, as it is held back to limit load. The latest reason: %(why)s")
    advice = _(
        "It waits on purpose, and continues by itself once that has cleared. Find out why it has lasted so long. If "
        "the work cannot wait, use “Run anyway” in the admin."
    )
    return Diagnosis(what % {"span": span(seconds), "why": sentence(state.throttle_reason or "")}, advice)


def rows_in_use(task: Task, state: State) -> Diagnosis:
    what = _(
        "For the last %(span)s it could not handle one of its items, because other database transactions keep "
        "locking or changing that item's rows."
    )
    advice = f"{_('Find out what keeps using those rows.')} {_to_see_which_item(task)}"
    return Diagnosis(what % {"span": span(state.put_off_for)}, advice)


def keeps_stopping(state: State) -> Diagnosis:
    what = _("For the last %(span)s, its own code has ended every run before doing any work.")
    advice = _("Look for StopBatch in its code, to find out what it is waiting for.")
    return Diagnosis(what % {"span": span(state.put_off_for)}, advice)


def late(task: Task, state: State, seconds: float, no_worker: Diagnosis | None) -> Diagnosis:
    what = _("It has been waiting to start for the last %(span)s.") % {"span": span(seconds)}
    if no_worker:
        return no_worker.after(what)
    return no_room_on_host().after(what) if state.waits_for_process else Diagnosis(what, how_to_get_started(task))


def how_to_get_started(task: Task) -> str:
    advice = _(
        "To start it now, %(run)s. Tasks are started by visits to the site or by queue workers, so check that the "
        "site gets visits and has MaintenanceMiddleware, or that its workers are running."
    )
    return advice % _steps(task)


def no_room_on_host() -> Diagnosis:
    what = _(
        "The server is busy with other tasks: it runs at most %(limit)d in processes of their own, and a limited "
        "number in each web process."
    )
    advice = _("If this keeps happening, have those tasks run less often, or make them shorter.")
    return Diagnosis(what % {"limit": MOST_ISOLATED}, advice)


def too_little_output(total: int, least: int, seconds: float) -> Diagnosis:
    what = _("It has handled too few items: %(total)d in the last %(span)s, where the minimum is %(least)d.")
    advice = _("Check that new items are still arriving for it, and that its code finds and counts them.")
    return Diagnosis(what % {"total": total, "span": span(seconds), "least": least}, advice)


def quarantined(task: Task, count: int) -> Diagnosis:
    what = ngettext(
        "%(n)d item failed and was set aside. It will not be tried again until someone asks for a retry.",
        "%(n)d items failed and were set aside. They will not be tried again until someone asks for a retry.",
        count,
    )
    advice = _("To see what went wrong, %(status)s. Fix the cause, then %(retry)s.")
    return Diagnosis(what % {"n": count}, advice % _steps(task))


def released(count: int) -> Diagnosis:
    what = ngettext(
        "Someone asked for a retry of %(n)d failed item, and it has not succeeded yet.",
        "Someone asked for a retry of %(n)d failed items, and they have not succeeded yet.",
        count,
    )
    advice = _("Wait for the next run. To give up on an item, open it under Failed items in the admin and dismiss it.")
    return Diagnosis(what % {"n": count}, advice)


def growing(items: int) -> Diagnosis:
    what = _("Work arrives faster than it is done, and about %(n)s items are waiting.") % {"n": f"{items:,}"}
    advice = _(
        "Change its options so that it does more: raise budget (the time for each run) or max_items, lower cooldown "
        "(the wait between runs), or set heavy=True to run it on a queue worker."
    )
    return Diagnosis(what, advice)


def missing_schedule(task: Task, state: State) -> Diagnosis:
    if not task.is_job or state.process_wanted_at:
        return no_room_on_host().after(_("It keeps missing its scheduled runs."))
    what = _("It keeps missing its scheduled runs, because its task cannot get through all of its jobs in time.")
    advice = _(
        "Change the task's options: run it less often, raise budget (the time for each run), or set heavy=True to run "
        "it on a queue worker."
    )
    return Diagnosis(what, advice)


def _to_see_which_item(task: Task) -> str:
    return _("To see which item it is, %(status)s.") % _steps(task)


def _steps(task: Task) -> dict[str, str]:
    return {verb: commands.step(verb, task.name) for verb in ("run", "status", "retry", "cancel")}
