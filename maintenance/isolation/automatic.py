"""isolate=None: a task gets a process of its own once it is known to need one.

This applies only to runs that requests start. A queue's worker and the command serve no visitors and are not
recycled in the middle of a run, and the caller of run_now() has chosen to wait.
"""

from django.utils.translation import gettext as _

from maintenance import conf, process
from maintenance.isolation import host
from maintenance.rules import placement
from maintenance.rules.admission import RunMode, Trigger
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.run.observer import Observer, PlacementObserver
from maintenance.run.request import RunRequest
from maintenance.store import clock, controls, jobs, placements
from maintenance.store.claim import Claim


def moves(task: Task, request: RunRequest, state: State) -> bool:
    """Whether this run, which may start now, belongs in a new process. A pass that workers share stays in place."""
    if not _may_move(task, request) or not _has_placement(task, state) or state.split:
        return False
    known = placements.read(task)
    if known.start_is_overdue(state.now):
        failed_to_start(task, _("Twice, a new process did not finish loading the site. See the server's log."))
        return False
    return known.is_isolated(task, state.now, green_threads=process.has_green_threads())


def observer(claim: Claim, request: RunRequest) -> Observer:
    task, moved = claim.task, bool(request.moved_at)
    if not (moved or _may_move(task, request)):
        return Observer()
    # Under gevent a task moves before its first run, so nobody knows what it would find in the web process's cache.
    never_ran_on_the_web = moved and not placements.read(task).moved_for
    has_placement = _has_placement(task, claim.state)
    return PlacementObserver(
        claim, in_own_process=moved, has_placement=has_placement, misses_count=never_ran_on_the_web
    )


def note_lapsed(task: Task, state: State) -> bool:
    """Count a run whose web worker was killed before it could record anything. Returns whether the task now moves."""
    owner = state.owner
    assert owner
    on_the_web = owner.trigger == Trigger.REQUEST or (owner.stored_force and not owner.cluster)
    if not on_the_web or task.is_batch or not _is_automatic(task) or process.has_green_threads():
        return False
    known = placements.change(task, lambda known: known.cut_off(owner.started, f"{owner.code} {owner.release}"))
    return known.is_isolated(task, state.now, green_threads=False)


def launched(task: Task) -> None:
    """Note that a process is being started, so that its silence can be noticed."""
    placements.change(task, lambda known: known.launched(clock.now()))


def started(task: Task) -> None:
    """Note, from the new process, that it has loaded the site."""
    placements.change(task, lambda known: known.started())


def failed_to_start(task: Task, cause: str, mode: RunMode = RunMode.IF_DUE) -> None:
    """Move the task back. No run is recorded as failed, and the next request starts it in the web process."""
    placements.change(task, lambda known: known.failed_to_start(task, clock.now()), placement.no_start_notice(cause))
    if mode is RunMode.WON:
        controls.record_win(jobs.read(task.name))


def _is_automatic(task: Task) -> bool:
    """Whether the package chooses where the task runs."""
    # The watchdog stays in the web process, because it must be able to report that no process can start.
    chosen = task.isolate is None and task.name != WATCHDOG and conf.mode() == "thread"
    return chosen and host.can_isolate() and bool(host.settings_module())


def _may_move(task: Task, request: RunRequest) -> bool:
    """A batch needs no move on real threads: it gives way between items, and resumes after its worker's exit."""
    needs_it = not task.is_batch or process.has_green_threads()
    return request.trigger is Trigger.REQUEST and needs_it and _is_automatic(task)


def _has_placement(task: Task, state: State) -> bool:
    """Whether a Placement could move the task. This spares the usual light task a query on each run.

    A job's state says nothing of the other jobs, and with lock=False a killed run leaves no trace in the state.
    """
    return state.tallies.ran_long or task.is_job or not task.lock or process.has_green_threads()
