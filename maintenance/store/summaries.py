"""What a task's jobs add up to, and which of them may have a problem, found by the database.

The conditions here only choose which rows are worth decoding. rules/health.py judges them.
"""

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
_WITH_LEDGER = f"""{_FROM} LEFT JOIN (
    SELECT task, MIN(retry_at) AS retry_at, COUNT(*) - COUNT(retry_at) AS quarantined FROM {_LEDGER} GROUP BY task
) l ON l.task = s.name"""
_PRESENT = "c.left_at IS NULL"
_OPEN = """s.place LIKE '{"open":true%%'"""
_DONE = f"s.finished_at IS NOT NULL AND NOT {_OPEN} AND l.task IS NULL"
_RANKS = [*Health, None]  # None: it has left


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
    retry_at: float | None = None
    last_run: float | None = None
    last_success: float | None = None
    last_turn: float | None = None  # when a job last had its turn, or ended the run that it began in one


class Suspect(NamedTuple):
    name: str
    health: Health | None  # as far as its columns tell
    alike: int  # how many of its task's jobs have that health


def of(tasks: Collection[Task], now: float) -> dict[str, Summary]:
    def count(condition: str) -> str:
        return f"COUNT(CASE WHEN {_PRESENT} AND {condition} THEN 1 END)"

    columns = [
        *(f"SUM(s.{name})" for name in ("runs", "failures", "processed", "items_failed")),
        *(count("1 = 1"), "COUNT(c.left_at)", count("c.paused"), count(_DONE), count(_OPEN)),
        count(f"s.lease_until IS NULL AND NOT {_OPEN} AND NOT c.paused AND {_owed(tasks, now)}"),
        f"SUM(CASE WHEN {_PRESENT} THEN COALESCE(l.quarantined, 0) ELSE 0 END)",
        f"SUM(CASE WHEN {_PRESENT} THEN s.last_duration ELSE 0 END)",
        f"MIN(CASE WHEN {_PRESENT} THEN l.retry_at END)",
        *(f"MAX(CASE WHEN {_PRESENT} THEN s.{name} END)" for name in ("last_run", "last_success")),
        "MAX(CASE WHEN s.last_run - c.last_turn BETWEEN -1 AND 60 THEN s.last_run + s.last_duration"
        " ELSE c.last_turn END)",
    ]
    found = {}
    sql = f"SELECT c.parent, {', '.join(columns)} {_WITH_LEDGER} WHERE {_among(tasks)} GROUP BY c.parent"
    for parent, *row in _rows(sql):
        found[parent.lower()] = Summary._make([*map(int, row[:11]), *row[11:]])  # sums come as decimals
    return {task.name: found.get(task.name.lower(), Summary()) for task in tasks}


def suspects(tasks: Collection[Task], summaries: Mapping[str, Summary], now: float, each: int) -> list[Suspect]:
    """A few jobs for each problem of each task, and the well ones that ran and that succeeded last."""
    latest = " OR ".join(
        f"s.{column} >= {_by_task(tasks, {name: getattr(it, column) for name, it in summaries.items()})}"
        for column in ("last_run", "last_success")
    )
    ranked = f"""
        SELECT s.name, c.parent, s.last_run, {_rank(tasks, summaries, now)} AS health,
            {_produced(tasks, now)} AS produced, CASE WHEN {latest} THEN 1 ELSE 0 END AS latest
        {_WITH_LEDGER} WHERE {_among(tasks)} AND {_PRESENT}"""
    numbered = f"""
        SELECT name, health, COUNT(*) OVER (PARTITION BY parent, health) AS alike, ROW_NUMBER() OVER (
            PARTITION BY parent, health ORDER BY latest DESC, produced, COALESCE(last_run, 0) DESC, name) AS nth
        FROM ({ranked}) ranked WHERE health <= {_RANKS.index(Health.QUARANTINED)} OR latest = 1"""
    rows = _rows(f"SELECT name, health, alike FROM ({numbered}) numbered WHERE nth <= {each:d}")
    return [Suspect(name, _RANKS[rank], alike) for name, rank, alike in rows]


def worst_first(task: Task, summary: Summary, now: float) -> list[tuple[str, Health | None]]:
    """Each job's name, and its health as far as its columns tell. Those that have left come last, with None."""
    rank, idle = _rank([task], {task.name: summary}, now), "CASE WHEN s.lease_until IS NULL THEN 1 ELSE 0 END"
    rows = _rows(f"SELECT s.name, {rank} {_WITH_LEDGER} WHERE {_among([task])} ORDER BY 2, {idle}, 1")
    return [(name, _RANKS[place]) for name, place in rows]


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


def _rank(tasks: Collection[Task], summaries: Mapping[str, Summary], now: float) -> str:
    """A job's place in _RANKS."""
    late = now - GRACE
    stalled = _by_task(tasks, {name: int((it.last_turn or 0.0) <= late) for name, it in summaries.items()})
    waits = " AND ".join(
        f"{moment} <= {late!r}"
        for moment in ("s.wait_until", "c.resumed_at", "COALESCE(s.last_run + s.last_duration, s.first_seen)")
    )
    least = _option(tasks, lambda task: task.expect.at_least if task.expect and _window(task) else None)
    watched = f"s.first_seen <= {now!r} - {_option(tasks, _window)}"
    released = f"s.name IN (SELECT f.task FROM {_FACTS} f WHERE f.kind = '{Kind.RELEASED}')"
    conditions = {
        None: "c.left_at IS NOT NULL",
        Health.PAUSED: "c.paused",
        Health.STUCK: "s.hung OR (c.beat_hung AND c.beat_fence = s.fence)",
        Health.FAILING: f"s.streak >= {_option(tasks, lambda task: task.alert_after)}",
        Health.OVERDUE: f"s.held_since <= {now - LONGEST_HOLD!r}"
        f" OR ({stalled} = 1 AND {waits} AND {_owed(tasks, late)})",
        Health.NO_OUTPUT: f"{watched} AND {_produced(tasks, now)} < {least} AND NOT ({_DONE})",
        Health.QUARANTINED: f"l.quarantined > 0 OR (l.task IS NOT NULL AND {released})",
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
        f"l.retry_at <= {since!r}",
    )
    return f"({' OR '.join(f'({cause})' for cause in causes)})"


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
