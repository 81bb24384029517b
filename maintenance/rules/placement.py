"""Whether a task with isolate=None runs in the web process or in a process of its own, and what decides that."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from django.utils.translation import gettext as _

from maintenance.rules.options import Task
from maintenance.rules.words import span

CUT_OFFS_TO_MOVE = 2
RETRY_START_AFTER = 3600.0
LONGEST_START = 30.0

_CPU, _EXITS = "cpu", "exits"


class Seen(NamedTuple):
    """What one run has shown."""

    burnt_cpu: bool = False  # It used more CPU time than its budget between two check-ins.
    used_local_cache: bool = False


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What is remembered about a task. All of its jobs share it."""

    moved_for: str = ""  # Why the task needs a process of its own, if it does.
    cut_offs: tuple[float, ...] = ()  # The start times of the latest runs in a row that a worker's exit cut off.
    cut_off_version: str = ""
    needs_local_cache: str = ""  # A digest of the code and cache settings with which it last used a local cache.
    unanswered: tuple[float, ...] = ()  # The start times of new processes that have not reported back.
    start_failed_at: float = 0.0
    start_failed_version: str = ""
    told: tuple[str, ...] = ()  # The keys of the notices that have been raised.

    def is_isolated(self, task: Task, now: float, *, green_threads: bool) -> bool:
        """Green threads take turns only when they choose to, so there every task needs a process."""
        cannot_start = self.start_failed_version == task.version and now < self.start_failed_at + RETRY_START_AFTER
        return (green_threads or bool(self.moved_for)) and not (self.needs_local_cache or cannot_start)

    def saw(self, seen: Seen, setup: str) -> "Placement":
        return replace(
            self,
            moved_for=self.moved_for or (_CPU if seen.burnt_cpu else ""),
            needs_local_cache=setup if seen.used_local_cache else self.needs_local_cache,
        )

    def finished(self, setup: str) -> "Placement":
        """A run has done its work in the web process. Call saw() afterwards, for what that run has shown.

        The need for a local cache lapses only once the code or the caches have changed. Otherwise a function that
        uses the cache on some runs would move back and forth.
        """
        return replace(self, needs_local_cache=setup if self.needs_local_cache == setup else "")

    def not_cut_off(self) -> "Placement":
        return replace(self, cut_offs=(), cut_off_version="")

    def cut_off(self, started: float, version: str) -> "Placement":
        """Several processes may report the same run. A deploy restarts workers too, so each version counts anew."""
        earlier = self.cut_offs if version == self.cut_off_version else ()
        runs = tuple(sorted({*earlier, started}))[-CUT_OFFS_TO_MOVE:]
        moved_for = self.moved_for or (_EXITS if len(runs) == CUT_OFFS_TO_MOVE else "")
        return replace(self, cut_offs=runs, cut_off_version=version, moved_for=moved_for)

    def launched(self, now: float) -> "Placement":
        """Processes that start close together count as one, since the first may still be loading the site."""
        if self.unanswered and now < self.unanswered[-1] + LONGEST_START:
            return self
        return replace(self, unanswered=(*self.unanswered[-1:], now))

    def start_is_overdue(self, now: float) -> bool:
        """The web worker that started a process may have exited before it could see that process fail.

        One silent process proves nothing, because a restart of the whole site kills a process that is loading.
        """
        return len(self.unanswered) > 1 and now > self.unanswered[-1] + LONGEST_START

    def started(self) -> "Placement":
        return replace(self, unanswered=(), start_failed_at=0.0, start_failed_version="")

    def failed_to_start(self, task: Task, now: float) -> "Placement":
        return replace(self, unanswered=(), start_failed_at=now, start_failed_version=task.version)


class Notice(NamedTuple):
    key: str  # A task gets one notice for each key.
    message: str


def move_notice(task: Task, placement: Placement) -> Notice | None:
    if not placement.moved_for or placement.needs_local_cache or placement.start_failed_at:
        return None
    if placement.moved_for == _CPU:
        why = _("It used more than %(span)s of CPU time without a break, which slows the site's pages.")
        why %= {"span": span(task.budget)}
    else:
        why = _("Its web worker exited in the middle of a run, twice in a row.")
    what = _("From now on it runs in a process of its own. To keep it in the web process, set isolate=False.")
    return Notice("moved", f"{why} {what}")


def cache_notice() -> Notice:
    message = _(
        "It used a local-memory cache in a process of its own, which does not share that cache with the site. "
        "From now on it runs in the web process, where it can slow the site's pages. "
        "To let it move again, give the site a shared cache such as Redis."
    )
    return Notice("local cache", message)


def no_start_notice(cause: str) -> Notice:
    message = _(
        "A process of its own could not be started, so it runs in the web process, where it can slow the site's "
        "pages. A new process is tried again after an hour, or when the code changes. The cause: %(cause)s"
    )
    return Notice("no start", message % {"cause": cause})
