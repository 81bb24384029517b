"""What is stored in a state row's JSON comes back as it went."""

import pytest

from maintenance.rules.backlog import Backlog, Count
from maintenance.rules.progress import Breaker, Counts, CrashProbe, Cursor, Position, Progress
from maintenance.rules.ranges import Range, Split
from maintenance.rules.state import RunOwner, Tallies
from maintenance.store.codec import decode, encode

PROGRESS = Progress(
    open=True,
    started=100.5,
    nudges=2,
    cursor=Cursor("pk", Position([4]), Position([9]), 11),
    counts=Counts(done=10, failed=3, last_size=50, run_done=4, run_failed=1),
    breaker=Breaker(failed_in_a_row=("a", "b"), outage=True),
    probe=CrashProbe(deaths=6, items_left=5, trying="t", suspect="s"),
    ledger_cursor=7,
)
RANGES = (Range(None, Position([3], [3]), CrashProbe(1)), Range(Position([5], [5]), Position([9], [9])))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("progress", PROGRESS),
        ("progress", Progress()),
        ("progress", PROGRESS._replace(cursor=Cursor("x", Position([0.1], ["0.10"]), Position([2.0], ["2.00"])))),
        *(("progress", PROGRESS.advanced(Position(key))) for key in (0, "", [None, 2**70], 'é"\0\ud800😀')),
        ("progress", PROGRESS._replace(cursor=Cursor(last_value=3)).tried_ahead("x").backed_off()),
        ("owner", RunOwner(trigger="request", started=1.5, host="web", slot=60.0)),
        ("owner", None),
        ("tallies", Tallies(hours={"7": [1, 0, 5, 0.5]}, output=[[9.5, 5]], versions={"c r": {"waits": True}})),
        ("tallies", Tallies()),
        ("split", Split(free=RANGES, workers={"#0": 2}, halted=("#0",), failure_already_counted=("#1",))),
        ("split", None),
        ("backlog", Backlog(Count(5, True), 1.5, 4, catching_up=True)),
        ("backlog", None),
    ],
)
def test_a_value_comes_back_as_it_went(column, value):
    assert decode(column, encode(column, value)) == value


@pytest.mark.parametrize(("column", "value"), [("progress", Progress()), ("tallies", Tallies())])
def test_a_new_row_has_the_defaults(column, value):
    assert decode(column, "") == value
