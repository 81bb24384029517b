"""What a worker's arrival and departure do to the task whose pass it shares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from maintenance.rules import ranges
from maintenance.rules.options import Task
from maintenance.rules.progress import Breaker, CrashProbe, Progress
from maintenance.rules.ranges import Split
from maintenance.rules.result import Reason, Status
from maintenance.rules.settle import Outcome, settle
from maintenance.rules.state import RunOwner, State

_PASS_GOES_ON = (Reason.BUDGET, Reason.SHUTDOWN, Reason.THROTTLED, Reason.ALL_LEASED)
_STOPS_ALL_WORKERS = (Reason.STOPPED, Reason.RETRY_LATER, Reason.MAX_ITEMS)


def whole(state: State, workers: Sequence[State]) -> State:
    """Return a split task's state as status and health see it: as one run, with the counts of all its workers."""
    claimed = sorted((each for each in workers if each.owner), key=lambda each: (each.lapsed, each.name))
    progress = state.progress
    for each in claimed:
        progress = added(progress, each.progress)
    return replace(
        state,
        workers=tuple(claimed),
        progress=progress,
        owner=claimed[0].owner if claimed else None,
        lease_until=max((each.held_until for each in claimed), default=None),
        beat_until=0.0,
        beat_hung=any(each.beat_hung for each in claimed),
    )


def added(progress: Progress, more: Progress) -> Progress:
    done, failed = progress.counts.done + more.counts.done, progress.counts.failed + more.counts.failed
    return progress._replace(counts=progress.counts._replace(done=done, failed=failed))


def joined(state: State, worker: str, owner: RunOwner, fence: int) -> tuple[State, Progress]:
    """Return the task's new state and the worker's progress. A pass that one runner began is split at its cursor."""
    split, progress = state.split, state.progress
    if split is None:
        rest = ranges.rest_of(progress)
        split = Split(since=fence, free=(rest,) if rest else (), alone=progress.breaker.outage)
        progress = progress._replace(probe=CrashProbe()) if rest and rest.suspect else progress
    if owner.stored_force:
        split = replace(split, force=state.forced_at)
    # The first worker to join takes over the failures whose quarantine waits for a success.
    own = Progress(open=progress.open, total=0, breaker=progress.breaker)
    progress = progress._replace(breaker=progress.breaker._replace(failed_in_a_row=()))
    changed = replace(state, split=split.joined(worker), progress=progress, fence=fence)
    return replace(changed, slot=owner.slot, cooldown_until=0.0), own


def cancelled(split: Split) -> dict[str, Any]:
    """Return the columns to change. The task stays split until its workers stop, so that no run overlaps them."""
    if not split.workers:
        return {"split": None}
    return {"split": replace(split.halting("", Reason.CANCELLED.value), free=(), cancelled=True)}


def with_breaker(progress: Progress, split: Split, worker: str, own: Breaker) -> Progress:
    """Copy the worker's view of an outage to the task, if this is the worker that was left to go on alone."""
    if not split.alone or worker in split.halted:
        return progress
    return progress._replace(breaker=own._replace(failed_in_a_row=progress.breaker.failed_in_a_row))


def found_no_work(outcome: Outcome) -> bool:
    """Whether the worker got no range and did nothing. That is not recorded as a run."""
    result = outcome.result
    return result.reason is Reason.ALL_LEASED and not (result.processed or result.items_failed or outcome.counters)


def left(
    task: Task, state: State, worker: str, own: Progress, owner: RunOwner, outcome: Outcome, jitter: float
) -> State:
    """Return the task's state after a worker's run, which ended with the progress `own`."""
    split, progress, reason = state.split, state.progress, outcome.result.reason
    assert split
    closed, rest = split.closer == worker and outcome.progress is not None and not own.open, ranges.rest_of(own)
    if progress.open:
        owner = replace(owner, opened=progress.started, nudges=progress.nudges)
        outcome = replace(outcome, served=outcome.served and closed)
    after = split.left(worker, rest)
    if closed and not split.cancelled:
        progress = own._replace(total=None)
    elif not split.cancelled:
        progress = added(with_breaker(progress, split, worker, own.breaker), own)
        waiting = () if progress.breaker.outage else (*progress.breaker.failed_in_a_row, *own.breaker.failed_in_a_row)
        # Report the highest crash count among unfinished ranges. Keep a suspect's name only if it was being retried.
        suspect = own.probe.suspect if worker in (split.retrier, split.closer) else progress.probe.suspect
        probe = CrashProbe(max((each.probe.deaths for each in after.free), default=0), suspect=suspect)
        progress = progress._replace(breaker=progress.breaker._replace(failed_in_a_row=waiting), probe=probe)

    new = state
    if not found_no_work(outcome):
        new = settle(task, replace(state, progress=progress), owner, replace(outcome, progress=None), state.now, jitter)
        failed = outcome.result.status is Status.FAILED
        same_unlock = reason is Reason.LOCK_LOST and state.last_reason == reason  # One unlock ends each worker in turn.
        if not closed and (
            worker in split.halted or same_unlock or (failed and worker in split.failure_already_counted)
        ):
            new = _only_counted(state, new)
        elif reason in _STOPS_ALL_WORKERS:
            after = after.halting(worker, (reason if reason is Reason.MAX_ITEMS else Reason.STOPPED).value)
        elif failed:
            after = replace(after, failure_already_counted=after.others(worker))
        elif progress.open and owner.trigger != "request":
            new.cooldown_until = 0.0  # The pass goes on, so another worker may take this one's place at once.
    stays = progress.open or after.workers
    serves = split.force == state.forced_at and (closed or reason not in _PASS_GOES_ON)
    new = replace(new, force_served=split.force if serves and split.force else state.force_served)
    return replace(new, progress=progress, split=after if stays else None)


def _only_counted(before: State, new: State) -> State:
    """Keep the run's counts but not its ending, so that eight workers that meet one fault count as one failure."""
    kept = ("last_status", "last_reason", "last_error", "consecutive_failures", "backoff_until", "cooldown_until")
    tallies = replace(new.tallies, versions=before.tallies.versions)
    return replace(new, tallies=tallies, hung=new.hung or before.hung, **{name: getattr(before, name) for name in kept})
