"""Whether a run shares its pass with other workers, and how it gets a place among them."""

from collections.abc import Callable
from dataclasses import replace

from maintenance.declare import validate
from maintenance.rules import admission
from maintenance.rules.admission import RunMode
from maintenance.rules.options import Task
from maintenance.rules.state import RunOwner, State
from maintenance.run.request import RunRequest
from maintenance.store import jobs, shares
from maintenance.store.shares import Share


def is_shared(task: Task, state: State, request: RunRequest | None = None) -> bool:
    """A pass that has been split stays so, whatever `workers` is now. Retries between passes take one runner."""
    asked = request is not None and request.mode is not RunMode.IF_DUE
    return bool(state.split) or (task.workers > 1 and (asked or not admission.only_retries(task, state)))


def join(task: Task, request: RunRequest, owner: Callable[[State], RunOwner]) -> Share | None:
    """Judged again under the lock: a pass that has ended meanwhile must not be followed by another."""

    def admit(state: State) -> RunOwner | None:
        starts = admission.decide(task, state, request.mode, request.trigger).starts
        return owner(state) if starts and is_shared(task, state, request) else None

    return None if _cannot_go_on(task) else Share.join(task, admit)


def workers_wanted(task: Task, state: State) -> int:
    """How many more could work on the pass that is due or open."""
    if state.split:
        return state.split.places(task.workers)
    return 1 if state.progress.breaker.outage else task.workers


def reap(task: Task, state: State) -> State:
    state = shares.reap(task, state)
    if state.split and not state.split.workers and _cannot_go_on(task):
        # As after a change of its ordering, the pass starts again from the top.
        changes = {"split": None, "progress": state.progress.rewound()}
        jobs.update(task.name, changes, {"revision": state.revision})
        return jobs.read(task.name)
    return state


def _cannot_go_on(task: Task) -> bool:
    """Whether a deploy has made it a kind of task that has no ranges. An isolated one finishes its pass in place."""
    return bool(validate.why_unshared(replace(task, isolate=False)))
