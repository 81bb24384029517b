"""What a task's jobs add up to, and which of them may have a problem, found by the database.

The conditions here only choose which rows are worth decoding. rules/health.py judges them.
Nothing is stored, so nothing is out of date: one statement reads each job once. An index on the state row would
spare that read, but every run would pay for it. The same goes for an index of failed items by `retry_at` first,
since PostgreSQL may then walk all of it to find one task's next retry.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from maintenance.models import Control, Fact, FailedItem, Run, TaskState
from maintenance.rules import expect
from maintenance.rules.health import GRACE, LONGEST_HOLD, Health
from maintenance.rules.options import Task
from maintenance.store import codec, database
from maintenance.store.facts import Kind

_STATES, _CONTROLS, _LEDGER, _RUNS, _FACTS = (
    model._meta.db_table for model in (TaskState, Control, FailedItem, Run, Fact)
)
_FROM = f"FROM {_CONTROLS} c JOIN {_STATES} s ON s.name = c.name"
_WITH_QUARANTINED = f"""{_FROM} LEFT JOIN (
    SELECT task, COUNT(*) AS quarantined FROM {_LEDGER} WHERE retry_at IS NULL GROUP BY task
) l ON l.task = s.name"""
_PRESENT = "c.left_at IS NULL"
_OPEN = """s.place LIKE '{"open":true%%'"""
_DONE = f"s.finished_at IS NOT NULL AND NOT {_OPEN} AND s.name NOT IN (SELECT DISTINCT task FROM {_LEDGER})"
_RANKS = [*Health, None]  # None: it has left
_UNWELL = f"health <= {_RANKS.index(Health.QUARANTINED)}"
_TOTALS = ("runs", "failures", "processed", "items_failed")
_TIMES = ("last_run", "last_success", "last_turn")
_SUSPECTS = 10  # for each problem of each task


class Suspect(NamedTuple):
    name: str
    health: Health  # as far as its columns tell
    alike: int  # how many of its task's jobs have that health


class Summary(NamedTuple):
    """Totals include jobs that have left, so that they do not fall. The rest is about present jobs."""

    runs: int = 0
    failures: int = 0
    processed: int = 0
    items_failed: int = 0
    present: int = 0
    left: int = 0
    paused: int = 0
    done: int = 0
    open: int = 0  # with an open pass
    waiting: int = 0  # due, and not yet begun
    quarantined: int = 0
    seconds: float = 0.0  # what each one's last run took, together
    last_run: float | None = None
    last_success: float | None = None
    last_turn: float | None = None  # when a job last had its turn, or ended the run that it began in one
    suspects: tuple[Suspect, ...] = ()  # a few jobs for each problem

    def stalled(self, now: float) -> bool:
        """Whether jobs have work and their line stands. Only then is a job late for waiting."""
        return bool(self.waiting or self.open) and (self.last_turn or 0.0) <= now - GRACE


def of(tasks: Collection[Task], now: float) -> dict[str, Summary]:
    found = _summaries(tasks, now, stalled=False)
    # Only the sums tell that a line stands, so those tasks' jobs are ranked again.
    if stalled := [task for task in tasks if found[task.name].stalled(now)]:
        found |= _summaries(stalled, now, stalled=True)
    return found


def latest(tasks: Collection[Task], summaries: Mapping[str, Summary]) -> list[str]:
    """The names of each task's jobs that ran and that succeeded last."""
    last = " OR ".join(
        f"s.{column} >= {_by_task(tasks, {name: getattr(it, column) for name, it in summaries.items()})}"
        for column in ("last_run", "last_success")
    )
    chosen = f"{_FROM} WHERE {_among(tasks)} AND {_PRESENT} AND ({last})"
    return [name for (name,) in _rows(f"SELECT MIN(s.name) {chosen} GROUP BY c.parent, s.last_run, s.last_success")]


def worst_first(task: Task, summary: Summary, now: float, part: slice) -> list[str]:
    """The jobs' names, by their health as far as their columns tell. Those that have left come last."""
    rank, idle = _rank([task], now, stalled=summary.stalled(now)), _one_if("s.lease_until IS NULL")
    limit = f"LIMIT {part.stop - part.start:d} OFFSET {part.start:d}"
    sql = f"SELECT s.name {_WITH_QUARANTINED} WHERE {_among([task])} ORDER BY {rank}, {idle}, s.name {limit}"
    return [name for (name,) in _rows(sql)]


def open_passes(tasks: Collection[Task]) -> Iterator[tuple[str, Any]]:
    """The task's name and the Progress, for each job that has one open."""
    return _decoded(tasks, "progress", f"{_PRESENT} AND {_OPEN}")


def tallies(tasks: Collection[Task], *, with_counters: bool = False) -> Iterator[tuple[str, Any]]:
    """The task's name and the Tallies, for each job that has run."""
    counted = """ AND s.tallies NOT LIKE '%%"counters":{}%%'"""
    return _decoded(tasks, "tallies", "s.runs > 0" + counted * with_counters)


def _decoded(tasks: Collection[Task], attribute: str, condition: str) -> Iterator[tuple[str, Any]]:
    names = {task.name.lower(): task.name for task in tasks}
    sql = f"SELECT c.parent, s.{codec.COLUMNS[attribute]} {_FROM} WHERE {_among(tasks)} AND {condition}"
    return ((names[parent.lower()], codec.decode(attribute, stored)) for parent, stored in _rows(sql))


def _summaries(tasks: Collection[Task], now: float, *, stalled: bool) -> dict[str, Summary]:
    columns = {
        **{name: f"s.{name}" for name in (*_TOTALS, "last_run", "last_success")},
        "jobs": "1",
        "done": _one_if(_DONE),
        "opened": _one_if(_OPEN),
        "waiting": _one_if(f"{_owed(tasks, now)} AND s.lease_until IS NULL AND NOT {_OPEN} AND NOT c.paused"),
        "quarantined": "COALESCE(l.quarantined, 0)",
        "seconds": "s.last_duration",
        "last_turn": "CASE WHEN s.last_run - c.last_turn BETWEEN -1 AND 60 THEN s.last_run + s.last_duration"
        " ELSE c.last_turn END",
    }
    added = {name: f"{'MAX' if name in _TIMES else 'SUM'}({name})" for name in columns}
    # The LIMIT keeps the database from merging this into the next, and so from working out `health` at each mention.
    ranked = f"""
        SELECT c.parent, s.name, {_rank(tasks, now, stalled=stalled)} AS health, {_produced(tasks, now)} AS produced,
            {", ".join(f"{value} AS {name}" for name, value in columns.items())}
        {_WITH_QUARANTINED} WHERE {_among(tasks)} LIMIT {2**62}"""
    # Jobs that are well become one row for each health, so that only the others are sorted.
    grouped = f"""
        SELECT parent, health, CASE WHEN {_UNWELL} THEN name END AS suspect, MIN(produced) AS produced,
            {", ".join(f"{total} AS {name}" for name, total in added.items())}
        FROM ({ranked}) ranked GROUP BY 1, 2, 3"""
    numbered = f"""
        SELECT parent, health, suspect, ROW_NUMBER() OVER (
                PARTITION BY parent, health ORDER BY produced, COALESCE(grouped.last_run, 0) DESC, suspect) AS nth,
            {", ".join(f"{total} OVER (PARTITION BY parent, health) AS {name}" for name, total in added.items())}
        FROM ({grouped}) grouped"""
    sums: dict[str, dict[Health | None, dict[str, Any]]] = defaultdict(dict)
    suspects = defaultdict(list)
    sql = f"SELECT parent, health, suspect, {', '.join(columns)} FROM ({numbered}) numbered WHERE nth <= {_SUSPECTS}"
    for parent, rank, suspect, *values in _rows(sql):
        health, alike = _RANKS[rank], dict(zip(columns, values, strict=True))
        sums[parent.lower()][health] = alike
        if suspect and health:
            suspects[parent.lower()].append(Suspect(suspect, health, int(alike["jobs"])))
    return {task.name: _summary(sums[task.name.lower()], suspects[task.name.lower()]) for task in tasks}


def _summary(by_health: Mapping[Health | None, Mapping[str, Any]], suspects: list[Suspect]) -> Summary:
    """From the sums over the jobs of each health, which come as decimals."""
    present = [health for health in by_health if health]

    def values(column: str, healths: Collection[Health | None] = present) -> list[Any]:
        return [sums[column] for health, sums in by_health.items() if health in healths and sums[column] is not None]

    def count(column: str, healths: Collection[Health | None] = present) -> int:
        return int(sum(values(column, healths)))

    return Summary(
        runs=count("runs", _RANKS),
        failures=count("failures", _RANKS),
        processed=count("processed", _RANKS),
        items_failed=count("items_failed", _RANKS),
        present=count("jobs"),
        left=count("jobs", [None]),
        paused=count("jobs", [Health.PAUSED]),
        done=count("done"),
        open=count("opened"),
        waiting=count("waiting"),
        quarantined=count("quarantined"),
        seconds=sum(values("seconds"), 0.0),
        last_run=max(values("last_run"), default=None),
        last_success=max(values("last_success"), default=None),
        last_turn=max(values("last_turn", _RANKS), default=None),
        suspects=tuple(suspects),
    )


def _rank(tasks: Collection[Task], now: float, *, stalled: bool) -> str:
    """A job's place in _RANKS."""
    late = now - GRACE
    waits = " AND ".join(
        f"{moment} <= {late!r}"
        for moment in ("s.wait_until", "c.resumed_at", "COALESCE(s.last_run + s.last_duration, s.first_seen)")
    )
    least = _option(tasks, lambda task: task.expect.at_least if task.expect and _window(task) else None)
    watched = f"s.first_seen <= {now!r} - {_option(tasks, _window)}"
    released = f"""s.name IN (SELECT f.task FROM {_FACTS} f WHERE f.kind = '{Kind.RELEASED}'
        AND EXISTS (SELECT 1 FROM {_LEDGER} i WHERE i.task = f.task))"""
    conditions = {
        None: "c.left_at IS NOT NULL",
        Health.PAUSED: "c.paused",
        Health.STUCK: "s.hung OR (c.beat_hung AND c.beat_fence = s.fence)",
        Health.FAILING: f"s.streak >= {_option(tasks, lambda task: task.alert_after)}",
        Health.OVERDUE: f"s.held_since <= {now - LONGEST_HOLD!r}" + f" OR ({waits} AND {_owed(tasks, late)})" * stalled,
        Health.NO_OUTPUT: f"{watched} AND {_produced(tasks, now)} < {least} AND NOT ({_DONE})",
        Health.QUARANTINED: f"l.quarantined > 0 OR {released}",
        Health.NEW: "s.runs = 0",
        Health.DONE: _DONE,
    }
    cases = " ".join(f"WHEN {condition} THEN {_RANKS.index(health)}" for health, condition in conditions.items())
    return f"CASE {cases} ELSE {_RANKS.index(Health.OK)} END"


def _owed(tasks: Collection[Task], since: float) -> str:
    """Whether a job has had a cause to run since then."""
    causes = (
        f"c.forced_at NOT IN (0, s.force_served) AND c.forced_at <= {since!r}",
        f"c.nudges > s.nudges_served AND c.nudged_at <= {since!r} AND s.finished_at IS NULL",
        "s.slot IS NOT NULL",
        "c.round_slot > COALESCE(s.calendar_at, 0) AND s.finished_at IS NULL",
        _OPEN,
        f"s.finished_at IS NULL AND {_option(tasks, lambda task: int(task.once))} = 1",
        f"s.name IN (SELECT DISTINCT task FROM {_LEDGER} WHERE retry_at <= {since!r})",
    )
    return f"({' OR '.join(f'({cause})' for cause in causes)})"


def _one_if(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"


def _produced(tasks: Collection[Task], now: float) -> str:
    """The least that a job has produced within its window, by the history. Its tallies have the exact figure."""
    length, batch = _option(tasks, _window), _option(tasks, lambda task: int(task.is_batch))
    runs = f"r.task = s.name AND r.started > {now!r} - {length} AND (r.status <> 'failed' OR {batch} = 1)"
    return f"CASE WHEN {length} > 0 THEN (SELECT COALESCE(SUM(r.processed), 0) FROM {_RUNS} r WHERE {runs}) ELSE 0 END"


def _window(task: Task) -> float | None:
    """Each subject is held to Expect(within=). Sets of parameters are held to it together."""
    return (task.for_each and expect.window(task.expect)) or None


def _option(tasks: Collection[Task], read: Callable[[Task], float | None]) -> str:
    return _by_task(tasks, {task.name: read(task) for task in tasks})


def _by_task(tasks: Collection[Task], numbers: Mapping[str, float | None]) -> str:
    """A number that all share stands bare, so that the database can plan with it."""
    if len(shared := {numbers[task.name] for task in tasks}) == 1 and None not in shared:
        return repr(shared.pop())
    cases = [f"WHEN '{task.name}' THEN {numbers[task.name]!r}" for task in tasks if numbers[task.name] is not None]
    return f"(CASE c.parent {' '.join(cases)} END)" if cases else "NULLIF(0, 0)"


def _among(tasks: Collection[Task]) -> str:
    """A declared name has only letters, digits and `_.:-`, so it can stand in a statement."""
    return "c.parent IN ('" + "', '".join(task.name for task in tasks) + "')"


def _rows(sql: str) -> Iterator[tuple[Any, ...]]:
    with database.connection().cursor() as cursor:
        cursor.execute(sql, [])
        while page := cursor.fetchmany(500):
            yield from page
