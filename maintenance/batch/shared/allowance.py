"""The allowance of a split pass. It is kept in the task's row, and each range is taken out of it when it is leased."""

import math
from collections.abc import Callable
from dataclasses import replace

from maintenance.batch.brake.gauge import Gauge
from maintenance.batch.brake.limiter import Permits
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.rules.brake import Brake
from maintenance.rules.options import Limits
from maintenance.rules.progress import Cursor, Progress
from maintenance.rules.ranges import Split
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.run.active import ActiveRun
from maintenance.store import jobs
from maintenance.store.shares import Share


class SharedAllowance:
    def __init__(
        self, run: ActiveRun, limits: Limits, source: QuerySetSource, gauge: Callable[[list[Cursor]], Gauge]
    ) -> None:
        assert isinstance(run.claim, Share)
        self._claim, self._source, self._gauge = run.claim, source, gauge
        self._permits = Permits(run, limits, source, self._save)
        self.limits_retries = self._permits.at_most is not None
        self.is_limited = self._permits.brakes or self.limits_retries

    def room(self, state: State) -> float:
        """Return how many items may be leased before the pass is judged again."""
        return self._permits.stored_room(state) if self.is_limited or state.brake.hold else math.inf

    def room_for_retries(self, state: State) -> float:
        """The brake has already allowed the failed items, so only at_most limits their retries."""
        return self.room(state) if self.limits_retries and state.progress.open else math.inf

    def less(self, state: State, items: int) -> State:
        """Take items out of the allowance, or with a negative number give back those that were not used."""
        return replace(state, brake=state.brake._replace(room=state.brake.room - items)) if self.is_limited else state

    def may_be_judged(self, state: State, split: Split) -> bool:
        """Ranges that came out of an allowance must be handed back first. A pass that never had one need not wait."""
        return not (state.brake.rule and any(split.workers.values()))

    def being_judged(self, state: State) -> State:
        return replace(state, brake=state.brake._replace(room=0, rule=self._permits.rule(state)))

    def renew(self) -> None:
        """Have the pass judged, and store its new room, or raise PassHeld."""
        state, permits = jobs.read(self._claim.task.name), self._permits
        gauge, done = self._gauge(self._rest(state)), state.progress.counts.done
        if (below_at_most := permits.most_items(state) - done) <= 0:
            if gauge.to_handle != 0:
                raise permits.held_at_most(state, gauge)
            below_at_most = gauge.left or 0  # Only protected rows are left, if any.
        allowance = permits.judge(state, gauge)
        # A range that has turned out to be empty must still be leased, in order to be marked as done.
        room = max(int(min(allowance.room, below_at_most)), 1)
        if split := state.split:
            room = max(room - sum(split.workers[each] for each in split.others(self._claim.worker)), 0)
        total = state.progress.estimated(allowance.items).total if allowance.items else state.progress.total
        self._save(state.brake._replace(room=room, rule=permits.rule(state)), total)

    def _rest(self, state: State) -> list[Cursor]:
        """A purge's finished ranges are empty, so its whole pass can be counted with one cursor."""
        cursor = state.progress.cursor
        if self._source.deletes or not state.split:
            return [cursor]
        return [cursor._replace(after=each.after, end=each.end) for each in state.split.free]

    def _save(self, brake: Brake, total: int | None = None) -> None:
        def change(state: State, own: Progress) -> tuple[State, Progress]:
            assert state.split
            if state.split.cancelled:
                return state, own
            # The workers that wait for a range have nothing more to wait for.
            split = state.split.halting(self._claim.worker, Reason.ALL_LEASED.value) if brake.hold else state.split
            progress = state.progress._replace(total=total) if total else state.progress
            return replace(state, brake=brake, split=split, progress=progress), own

        self._claim.exchange(change)
