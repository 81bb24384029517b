"""Counts and sums a task's jobs in the database, grouped by their stored health."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from maintenance.rules.health import Health
from maintenance.rules.options import Task
from maintenance.rules.setbacks import Setback
from maintenance.rules.state import State
from maintenance.store import codec, jobs, verdicts
from maintenance.store.jobs import Condition

TOTALS = ("runs", "failures", "processed", "items_failed")
PRESENT = Condition("c.left_at IS NULL")


class SortKey(NamedTuple):
    """A job's place in the list of its task's jobs. The last three fields say which stored jobs have this place."""

    left: bool
    tier: int
    rank: int
    health: Health
    paused: bool
    setback: str


class Group(NamedTuple):
    """Jobs of one task that are alike in everything that a report tells apart."""

    health: Health
    problems: tuple[Health, ...]
    setback: Setback | None
    pass_open: bool
    paused: bool  # They have a pause of their own, whether or not their task is paused.
    left: bool
    in_line: bool
    current: bool  # If not, all that was stored with the verdict is out of date.
    size: int = 1
    quarantined: int = 0  # The number of these jobs' items that are quarantined.

    @property
    def sort_key(self) -> SortKey:
        """Problems come first, then setbacks, and then paused jobs. Jobs that have left come last."""
        problem = self.health.is_problem
        tiers = [problem and not self.paused, problem, *(self.setback is each for each in Setback), self.paused, True]
        return SortKey(self.left, tiers.index(True), self.health.rank, self.health, self.paused, self.setback or "")


class Sums(NamedTuple):
    """The totals include jobs that have left, so that they never fall. The rest is about the present jobs."""

    totals: dict[str, int]
    seconds: float  # the durations of their last runs
    last_run: float
    last_success: float
    last_turn: float


def in_line(now: float) -> Condition:
    return Condition("(c.ready_at IS NOT NULL AND c.ready_at <= %s)", [now])


def groups(task: Task, now: float) -> tuple[list[Group], Sums]:
    flags = [Condition("c.paused"), ~PRESENT, in_line(now), verdicts.is_current(task, now)]
    aggregates = [f"SUM(s.{name})" for name in ("items_quarantined", *TOTALS)]
    aggregates += ["SUM(s.last_duration)", "MAX(s.last_run)", "MAX(s.last_success)", "MAX(c.last_turn)"]
    columns = [
        "s.health",
        "s.problems",
        "s.setback",
        "s.pass_open",
        *(each.sql for each in flags),
        "COUNT(*)",
        *aggregates,
    ]
    selected = Condition(", ".join(columns), [param for each in flags for param in each.params])
    found, totals, seconds, times = [], dict.fromkeys(TOTALS, 0), 0.0, [0.0] * 3
    rows = jobs.select(selected, jobs.of_task(task.name), "GROUP BY 1, 2, 3, 4, 5, 6, 7, 8")
    for health, problems, setback, *rest in rows:
        is_open, paused, left, waits, current = map(bool, rest[:5])
        size, quarantined, *sums, duration, last_run, last_success, last_turn = rest[5:]
        verdict = Health(health), _problems(problems), Setback(setback) if setback else None
        alike = Group(*verdict, is_open, paused, left, waits, current)
        found.append(alike._replace(size=size, quarantined=int(quarantined)))
        totals = {name: totals[name] + int(more) for name, more in zip(TOTALS, sums, strict=True)}
        own = (None, None, last_turn) if left else (last_run, last_success, last_turn)
        times = [max(one, other or 0.0) for one, other in zip(times, own, strict=True)]
        seconds += 0.0 if left else duration
    return found, Sums(totals, seconds, *times)


def examples(task: Task, group: Group, among: Condition, count: int) -> list[State]:
    """Any few jobs that have this group's problems. To sort thousands of them first would slow the task list."""
    alike = Condition("s.problems = %s AND c.paused = %s", [" ".join(group.problems), group.paused])
    return jobs.read_where(jobs.of_task(task.name) & PRESENT & among & alike, f"LIMIT {count:d}")


def latest(task: Task, sums: Sums) -> list[State]:
    """The jobs that ran last and that succeeded last."""
    last = Condition("(s.last_run = %s OR s.last_success = %s)", [sums.last_run, sums.last_success])
    return jobs.read_where(jobs.of_task(task.name) & PRESENT & last, "LIMIT 10") if sums.last_run else []


def worst_first(task: Task, stored: Iterable[Group], among: Condition, count: int) -> list[tuple[SortKey, str]]:
    """Return the first jobs of these groups, each as its sort key and its name.

    The groups are read one place at a time, so that the database need not sort thousands of jobs for one page.
    """
    found: list[tuple[SortKey, str]] = []
    for key in sorted({group.sort_key for group in stored}):
        if len(found) >= count:
            break
        alike = Condition(
            "s.health = %s AND c.paused = %s AND s.setback = %s", [key.health.value, key.paused, str(key.setback)]
        )
        where = jobs.of_task(task.name) & among & alike & (~PRESENT if key.left else PRESENT)
        rows = jobs.select(Condition("s.name"), where, f"ORDER BY s.name LIMIT {count - len(found):d}")
        found += [(key, name) for (name,) in rows]
    return found


def tallies(task: Task, *, only_with_counters: bool = False) -> Iterator[Any]:
    """The Tallies of each job that has run."""
    chosen = jobs.of_task(task.name) & Condition("s.runs > 0")
    if only_with_counters:
        chosen &= Condition("s.tallies NOT LIKE %s", ['%"counters":{}%'])
    return (codec.decode("tallies", stored) for (stored,) in jobs.select(Condition("s.tallies"), chosen))


def _problems(stored: str) -> tuple[Health, ...]:
    return tuple(map(Health, stored.split()))
