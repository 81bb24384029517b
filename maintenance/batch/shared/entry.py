"""Whether a run shares its pass with other workers, and how it gets a place among them."""

from dataclasses import replace

from maintenance.declare import validate
from maintenance.rules import admission
from maintenance.rules.admission import RunMode
from maintenance.rules.options import Task
from maintenance.rules.state import RunOwner, State
from maintenance.run import record
from maintenance.run.request import RunRequest
from maintenance.store import database, jobs
from maintenance.store.shares import Share


def is_shared(task: Task, state: State, request: RunRequest | None = None) -> bool:
    """A split pass stays split, whatever `workers` is now. A run that has only retries to do is not shared."""
    asked = request is not None and request.mode is not RunMode.IF_DUE
    return bool(state.split) or (task.workers > 1 and (asked or not admission.only_retries(task, state)))


def join(task: Task, request: RunRequest, *, as_request: RunRequest) -> Share | None:
    """Take a place among the workers. The run is admitted by `request`, and recorded as `as_request`."""

    def admit(state: State) -> RunOwner | None:
        # Admission is repeated under the lock, or a pass that has just ended would be followed by another.
        starts = admission.decide(task, state, request.mode, request.trigger).starts
        return record.owner(task, as_request, state) if starts and is_shared(task, state, request) else None

    if _can_be_shared(task):
        with database.unless_busy():
            return Share.join(task, admit)
    return None


def workers_wanted(task: Task, state: State) -> int:
    """Return how many more workers could work on the pass that is due or open."""
    if state.split:
        return state.split.places(task.workers)
    return 1 if state.progress.breaker.outage else task.workers


def rewind_if_unshareable(task: Task, state: State) -> State:
    """If a deploy has left a split pass to a task that cannot work on ranges, start the pass again from the top."""
    if not state.split or state.split.workers or _can_be_shared(task):
        return state
    jobs.update(task.name, {"split": None, "progress": state.progress.rewound()}, {"revision": state.revision})
    return jobs.read(task.name)


def _can_be_shared(task: Task) -> bool:
    """`isolate` is ignored here, because an isolated task finishes a split pass in the calling process."""
    return not validate.why_unshared(replace(task, isolate=False))
