"""Watches a run of a task with isolate=None, and stores what decides whether its next run is isolated."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from maintenance import process, text
from maintenance.process import log
from maintenance.rules import placement
from maintenance.rules.placement import Placement, Seen
from maintenance.rules.result import Reason
from maintenance.run import local_cache
from maintenance.run.cpu import CpuMeter
from maintenance.store import clock, database, placements
from maintenance.store.claim import Claim

_CUT_OFF = (Reason.SHUTDOWN, Reason.ABANDONED)

# The tasks whose use of a local cache this process has stored, so that a light task need not store it each time.
_known_cache_users: process.PerProcess[set[str]] = process.PerProcess(set)


class Observer:
    """Watches nothing. It is used for a run that could not move to a process of its own."""

    def watching(self) -> AbstractContextManager[None]:
        """Use this around the task's code, on each thread that runs it."""
        return nullcontext()

    def check_in(self) -> None: ...

    def beat(self) -> None:
        """Called on the heartbeat's thread."""

    def ended(self, reason: Reason) -> bool:
        """Called before the claim is freed. Returns True if the run was cut off and the next will be isolated."""
        return False


class PlacementObserver(Observer):
    def __init__(self, claim: Claim, *, in_own_process: bool, has_placement: bool, misses_count: bool) -> None:
        """`has_placement` is False if the task has no stored Placement, so an uneventful run needs no query.

        With `misses_count`, even a read that finds nothing in a local cache shows a need for that cache.
        """
        self._misses_count = misses_count
        self._task, self._owner = claim.task, claim.owner
        self._in_own_process, self._has_placement = in_own_process, has_placement
        # A greenlet has no CPU clock. Under gevent a task is isolated however little CPU time it uses.
        self._measured = not (in_own_process or self._task.is_batch or process.has_green_threads())
        self._follows_cut_off = claim.state.last_reason in _CUT_OFF
        self._cpu = CpuMeter()
        self._used_cache = False
        self._noted = Seen()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            local_cache.watched(self._on_cache_use, whole_process=self._in_own_process),
            self._cpu.counting_this_thread() if self._measured else nullcontext(),
        ):
            yield

    def _on_cache_use(self, had_value: bool) -> None:
        self._used_cache = self._used_cache or had_value or self._misses_count

    def check_in(self) -> None:
        self._cpu.check_in()

    def beat(self) -> None:
        if (seen := self._seen()) != self._noted and (seen.burnt_cpu or self._cache_use_is_news()):
            placements.note_during_run(self._task, seen)
            self._noted = seen

    def ended(self, reason: Reason) -> bool:
        task, seen = self._task, self._seen()
        cut_off = self._measured and reason in _CUT_OFF
        may_change = self._has_placement and not self._in_own_process
        if not (may_change or cut_off or seen.burnt_cpu or self._cache_use_is_news()):
            return False

        def learn(known: Placement) -> Placement:
            setup = placements.setup(task)
            if cut_off:
                known = known.cut_off(self._owner.started, task.version)
            elif self._follows_cut_off or not task.is_job:  # A short job's success says nothing about a long job.
                known = known.not_cut_off()
            finished = reason in (Reason.FINISHED, Reason.DRAINED)
            return (known.finished(setup) if finished else known).saw(seen, setup)

        try:
            used_unshared_cache = self._in_own_process and seen.used_local_cache
            known = placements.change(task, learn, placement.cache_notice() if used_unshared_cache else None)
        except Exception as error:  # The run itself must still be recorded.
            log.warning("%s: where it should run next was not stored: %s", task.name, text.describe(error))
            database.reset()
            return False
        if seen.used_local_cache:
            _known_cache_users.get().add(task.task_name)
        return cut_off and known.is_isolated(task, clock.now(), green_threads=False)

    def _seen(self) -> Seen:
        return Seen(self._cpu.longest_stretch() > self._task.budget, self._used_cache)

    def _cache_use_is_news(self) -> bool:
        return self._used_cache and self._task.task_name not in _known_cache_users.get()
