"""What `maintenance run NAME` does with a backfill that has already been through its rows."""

from maintenance.jobs import steering
from maintenance.management.terminal import Terminal
from maintenance.models import FailedItem
from maintenance.rules import admission, commands, words
from maintenance.rules.admission import RunMode, Wait
from maintenance.rules.options import Task
from maintenance.store import copies, jobs, ledger


def without_repeating(terminal: Terminal, task: Task, mode: RunMode, *, dry: bool) -> RunMode:
    """A deploy script that names a backfill may well be run twice, so naming one is not enough to repeat it.

    Its failed items are made due, and the mode that is returned lets the run retry them and repeat nothing.
    """
    if not (task.once and mode.forced):
        return mode
    has_failed_items = mode is RunMode.FORCED and _retry_failed_items(terminal, task, dry=dry)
    if not steering.would_repeat(task):
        return mode
    if not has_failed_items:
        terminal.warn(f"{task.name} has finished already. To handle every row again, add --yes.")
    elif not dry and (obstacle := _obstacle(task)):
        terminal.warn(f"{task.name}: the retry has to wait, because {obstacle}.")
    return RunMode.IF_DUE


def _retry_failed_items(terminal: Terminal, task: Task, *, dry: bool) -> bool:
    """Make the failed items due, except in jobs that still have rows to try. Return whether there are any."""
    states = jobs.read_jobs(task.name) if task.has_jobs else [jobs.read(task.name)]
    with_failures = [state for state in states if state.retry_at is not None or state.quarantined]
    if not (names := [state.name for state in with_failures if not (state.left_at or state.progress.open)]):
        return False
    failed = ledger.entries(task.name, with_jobs=task.has_jobs).filter(task__in=names)
    # The handler of such an item has had its outside effect, which a deploy script must not repeat unasked.
    safe = failed.exclude(cause=FailedItem.Cause.CONFLICT, retry_at__isnull=True)
    total, retried = failed.count(), safe.count() if dry else ledger.retry_now(safe)
    said = [f"{task.name} is not done, because it has {total:,} failed item{'s' * (total != 1)}."]
    if retried:
        verb = "would be" if dry else "are now"
        said.append(f"Its failed items {verb} due for a retry. Rows that succeeded are not handled again.")
    if retried < total:
        said.append("Items that a visitor changed during their call stay quarantined, as a retry repeats that call.")
        said.append(f"To retry those too, {commands.step('retry', task.name)}.")
    terminal.warn(words.joined(*said))
    return True


def _obstacle(task: Task) -> str:
    """A run that only retries is not forced, so it waits for whatever holds back a run that is due."""
    state = jobs.read(task.name)
    if copies.current():
        return "this site is a copy of production"
    if admission.is_off(task, state):
        return "it is paused or disabled"
    return "it may run only at certain hours" if admission.decide(task, state).wait is Wait.WINDOW else ""
