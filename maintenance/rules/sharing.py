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

_GOES_ON = (Reason.BUDGET, Reason.SHUTDOWN, Reason.THROTTLED, Reason.ALL_LEASED)
_BINDS_ALL = (Reason.STOPPED, Reason.RETRY_LATER, Reason.MAX_ITEMS)


def whole(state: State, workers: Sequence[State]) -> State:
    """A split task as everyone but its workers sees it: one run, with the counts of them all."""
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
    """The task, and the worker's own progress. A pass that one runner began is split at its cursor."""
    split, progress = state.split, state.progress
    if split is None:
        rest = ranges.rest_of(progress)
        split = Split(since=fence, free=(rest,) if rest else (), alone=progress.breaker.outage)
        progress = progress._replace(probe=CrashProbe()) if rest and rest.suspect else progress
    if owner.stored_force:
        split = replace(split, force=state.forced_at)
    # The first to come takes over the failures whose quarantine waits for a success.
    own = Progress(open=progress.open, total=0, breaker=progress.breaker)
    progress = progress._replace(breaker=progress.breaker._replace(failed_in_a_row=()))
    changed = replace(state, split=split.joined(worker), progress=progress, fence=fence)
    return replace(changed, slot=owner.slot, cooldown_until=0.0), own


def cancelled(split: Split) -> dict[str, Any]:
    """The changes to the task's row. It stays split until its workers have stopped, so that no run overlaps them."""
    if not split.workers:
        return {"split": None}
    return {"split": replace(split.halting("", Reason.CANCELLED.value), free=(), cancelled=True)}


def with_breaker(progress: Progress, split: Split, worker: str, own: Breaker) -> Progress:
    """Only the worker that goes on alone says whether there is an outage."""
    if not split.alone or worker in split.halted:
        return progress
    return progress._replace(breaker=own._replace(failed_in_a_row=progress.breaker.failed_in_a_row))


def is_silent(outcome: Outcome) -> bool:
    """A worker that found nothing to lease was no run."""
    result = outcome.result
    return result.reason is Reason.ALL_LEASED and not (result.processed or result.items_failed or outcome.counters)


def left(
    task: Task, state: State, worker: str, own: Progress, owner: RunOwner, outcome: Outcome, jitter: float
) -> State:
    """The task after a worker's run, which ended with the progress `own`."""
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
    if not is_silent(outcome):
        new = settle(task, replace(state, progress=progress), owner, replace(outcome, progress=None), state.now, jitter)
        failed = outcome.result.status is Status.FAILED
        one_unlock = reason is Reason.LOCK_LOST and state.last_reason == reason  # it cuts the workers off in turn
        if not closed and (
            worker in split.halted or one_unlock or (failed and worker in split.failure_already_counted)
        ):
            new = _only_counted(state, new)
        elif reason in _BINDS_ALL:
            after = after.halting(worker, (reason if reason is Reason.MAX_ITEMS else Reason.STOPPED).value)
        elif failed:
            after = replace(after, failure_already_counted=after.others(worker))
        elif progress.open and owner.trigger != "request":
            new.cooldown_until = 0.0  # the pass goes on, and has a place to fill
    stays = progress.open or after.workers
    serves = split.force == state.forced_at and (closed or reason not in _GOES_ON)
    new = replace(new, force_served=split.force if serves and split.force else state.force_served)
    return replace(new, progress=progress, split=after if stays else None)


def _only_counted(before: State, new: State) -> State:
    """Another worker's ending stands for this one's, so eight that meet one fault are one failure in a row."""
    kept = ("last_status", "last_reason", "last_error", "consecutive_failures", "backoff_until", "cooldown_until")
    tallies = replace(new.tallies, versions=before.tallies.versions)
    return replace(new, tallies=tallies, hung=new.hung or before.hung, **{name: getattr(before, name) for name in kept})
