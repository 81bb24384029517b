"""Carries a task's state over from its `former_names`, when that state is first read.

The rows move in one transaction, at a moment when no run holds them. Until then the new name counts as running. A row
stays under each former name to say where the task went. A process that still has the old code finds that row and starts
no run, where it would otherwise begin again from nothing.
"""

import json
from contextlib import suppress
from dataclasses import replace

from django.db import Error, transaction

from maintenance.declare import registry
from maintenance.jobs import removed
from maintenance.jobs.refusals import Held
from maintenance.models import Control, TaskState
from maintenance.rules import commands
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.state import Renamed, State
from maintenance.store import clock, database, jobs, outbox, renames

_LONGEST_DEPLOY = 1800.0  # Old code that runs for longer than this after a rename has probably been rolled back to.


class FormerNames(jobs.Renames):
    def of_one(self, state: State) -> State:
        task = registry.tasks().get(state.task)
        if task and state.renamed and _reuses_name(task, state.renamed):
            state = jobs.read_named([state.name])[state.name]
        if not (task and _unsettled(task)):
            return state
        if holder := carry_over(task):
            return state if state.lease_until else _held_by(state, holder)
        return jobs.read_named([state.name]).get(state.name, state)

    def of_all(self, found: dict[str, State]) -> dict[str, State]:
        tasks = registry.tasks()
        waiting = [task for task in tasks.values() if task.former_names and _unsettled(task, found)]
        holders: dict[str, State | None] = {}
        # Status must still answer where the database is busy or read-only. A run does not start without the move.
        with suppress(Error):
            for task in waiting:
                holders[task.name] = carry_over(task)
            for name, state in found.items():
                if state.renamed and name in tasks and _reuses_name(tasks[name], state.renamed):
                    found[name] = replace(state, renamed=None)
        if waiting:
            found = jobs.read_tasks()
        for task in waiting:
            if former := _latest([found.pop(name) for name in _unsettled(task, found) if name in found]):
                shown = replace(former, name=task.name, task=task.name)
                found[task.name] = _held_by(shown, holder) if (holder := holders.get(task.name)) else shown
        return {
            name: state
            for name, state in found.items()
            if name in tasks or not state.renamed or state.renamed.state_stayed
        }


def install() -> None:
    jobs.renames = FormerNames()


def carry_over(task: Task) -> State | None:
    """Move what is stored under the task's former names. If a run prevents that for now, return the row it holds."""
    if not (unsettled := _unsettled(task)):
        return None
    # This is checked before the lock too, because a run's open transaction would keep us waiting for its row.
    if holder := _holder([task.name, *unsettled]):
        return holder
    jobs.add([task.id])  # New processes that start together take turns by locking this row.
    return _move(task)


def carry_over_all() -> None:
    """Call this before looking up jobs or failed items by a task's name, with no read of the task's own state."""
    for task in registry.tasks().values():
        with suppress(Error):  # Whatever the caller does next reports a fault of the database in its own way.
            carry_over(task)


def refuse_while_waiting(task: Task) -> None:
    if holder := carry_over(registry.get(task.task_name)):
        raise Held(
            f"{holder.name} is running, so {task.task_name} has yet to take over from its former name. "
            "Try again once that run has ended, or stop its process."
        )


def stored_name(name: str) -> str:
    """Return the name under which this task or job is stored now, whichever of its names is given.

    It writes nothing and reads few columns, so that it works in the middle of `migrate`.
    """
    job = JobId.parse(name)
    declared = (task for task in registry.tasks().values() if job.task in (task.name, *task.former_names))
    names = next(([task.name, *task.former_names] for task in declared), [job.task])
    with suppress(Error), transaction.atomic(using=database.alias()):
        tasks = database.rows(Control).filter(parent=None).exclude(subject=None)
        moved = {old: json.loads(str(mark))["to"] for old, mark in tasks.values_list("name", "subject")}
        for each in names:  # The list grows as this follows each rename to the next.
            if each in moved and moved[each] not in names:
                names.append(moved[each])
        present = [each for each in names if each not in moved]
        ran = database.rows(TaskState).filter(name__in=present).exclude(last_run=None).order_by("-last_run")
        found = ran.values_list("name", flat=True).first() or next(iter(present), job.task)
        return job._replace(task=found).name
    return name


@database.retry_on_conflict
def _move(task: Task) -> State | None:
    with database.writing():
        renames.lock([task.name, *task.former_names])
        if not (unsettled := _unsettled(task)):  # Another process was first.
            return None
        stored = {*jobs.read_named(unsettled)}
        # A name that was never stored is marked too, since an old process may be about to run it for the first time.
        jobs.add([JobId(name) for name in unsettled if name not in stored])
        renames.lock([task.name, *unsettled])
        if holder := _holder([task.name, *unsettled]):
            return holder
        formers, own = jobs.read_named(unsettled), jobs.read_stored(task.name)
        if own.renamed and own.renamed.to in unsettled:  # The task is being renamed back.
            renames.unmark(task.name)
        carried = None if removed.has_progress(task.name) else _latest([formers[name] for name in stored])
        if carried:
            removed.move_task(carried.name, task)
        for name, former in formers.items():
            stays = former is not carried and removed.has_progress(name)
            if stays:
                _say_that_state_stayed(task, name)
            renames.mark(former, Renamed(task.name, clock.now(), state_stayed=stays))
    return None


def _unsettled(task: Task, found: dict[str, State] | None = None) -> list[str]:
    """Return the former names that are not marked as renamed yet."""
    if found is None:
        found = jobs.read_named(task.former_names) if task.former_names else {}
    return [name for name in task.former_names if not (name in found and found[name].renamed)]


def _latest(formers: list[State]) -> State | None:
    """Of several former names, the one that ran last has the task's present state."""
    return max(formers, key=lambda state: (state.last_run or 0.0, state.first_seen), default=None)


def _holder(tasks: list[str]) -> State | None:
    """Return a row of these tasks, their jobs or their workers that a live run holds."""
    claimed = jobs.read_where(jobs.of_tasks(tasks) & jobs.CLAIMED)
    return next((state for state in claimed if state.running), None)


def _held_by(state: State, holder: State) -> State:
    """Show the row as running. No stored row has these numbers, so no claim can be taken on this state."""
    return replace(
        state, owner=holder.owner, lease_until=holder.held_until, split=None, workers=(), revision=-1, fence=-1
    )


def _reuses_name(task: Task, renamed: Renamed) -> bool:
    """Handle a declared task whose own name is marked as renamed. Return True if the mark was removed."""
    if renamed.to in task.former_names:  # It is being renamed back, and the move removes the mark.
        return False
    if renamed.to in registry.tasks():  # The code has both names, so this is another task.
        renames.unmark(task.name)
        return True
    if clock.now() - renamed.at > _LONGEST_DEPLOY:
        message = (
            f"{task.name} does not run, because it was renamed to {renamed.to}, but a process still has the old name. "
            "Restart that process. If you have gone back to the old code, "
            f"{commands.step('rename', renamed.to, task.name)}. If this is a different task, "
            f"{commands.step('forget', task.name)}."
        )
        outbox.notify(task.name, f"renamed at {renamed.at}", message)
    return False


def _say_that_state_stayed(task: Task, former: str) -> None:
    message = (
        f"{task.name} did not take over the state of its former name {former}, because it has made progress under a "
        f"later name. That state is kept. Look through it in the admin, and then {commands.step('forget', former)}."
    )
    outbox.add(task.name, "notice", message)
