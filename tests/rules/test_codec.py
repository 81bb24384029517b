"""The RELEASED values have every key that release 0.1 reads and writes. They never change."""

import json

import pytest

from maintenance.rules.progress import Breaker, Counts, CrashProbe, Cursor, Position, Progress
from maintenance.rules.state import RunOwner, Tallies
from maintenance.store.codec import COLUMNS, decode, encode

RELEASED_COLUMNS = """
    name first_seen revision fence lease_until holder hung place slot calendar_at served_at nudges_served force_served
    rest_until wait_until watermark last_run last_duration last_success last_status last_reason last_error streak
    overruns runs failures processed items_failed tallies
"""
RELEASED = {
    "progress": """{
        "open": true, "order": "pk", "after": [4], "end": [9], "top": 11, "started": 100.5, "nudges": 2,
        "done": 10, "failed": 3, "last_size": 50, "run_done": 4, "run_failed": 1, "streak": ["a", "b"],
        "outage": true, "deaths": 6, "careful": 5, "trying": "t", "suspect": "s", "tidied": 7
    }""",
    "owner": """{
        "trigger": "request", "started": 1.5, "host": "web", "pid": 42, "process_started": 0.5, "code": "c",
        "release": "r", "cluster": "q", "opened": 1.25, "nudges": 3, "slot": 60.0
    }""",
    "tallies": """{
        "hours": {"7": [1, 0, 5, 0.5]}, "output": [[9.5, 5]], "unwatched_until": 2.5, "triggers": {"request": 1},
        "counters": {"bytes": 8}, "versions": {"c r": {"waits": true}}
    }""",
}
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
VALUES = {
    "progress": PROGRESS,
    "owner": RunOwner(**json.loads(RELEASED["owner"])),
    "tallies": Tallies(**json.loads(RELEASED["tallies"])),
}
each_json_column = pytest.mark.parametrize("attribute", RELEASED)


def test_the_released_columns_keep_their_names_and_meanings():
    assert set(RELEASED_COLUMNS.split()) <= set(COLUMNS.values())
    renamed = ("owner", "progress", "cooldown_until", "backoff_until", "failures_in_a_row")
    assert [COLUMNS[name] for name in renamed] == ["holder", "place", "rest_until", "wait_until", "streak"]


@each_json_column
def test_what_the_release_wrote_is_read_whole(attribute):
    assert decode(attribute, RELEASED[attribute]) == VALUES[attribute]


@each_json_column
def test_every_key_that_the_release_reads_is_written(attribute):
    written, released = json.loads(encode(attribute, VALUES[attribute])), json.loads(RELEASED[attribute])
    assert {key: written[key] for key in released} == released


@each_json_column
def test_an_unknown_key_is_passed_over_and_not_written_back(attribute):
    value = decode(attribute, json.dumps(json.loads(RELEASED[attribute]) | {"from_the_future": [1]}))
    assert value == VALUES[attribute]
    assert "from_the_future" not in encode(attribute, value)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        *VALUES.items(),
        ("progress", Progress()),
        ("progress", PROGRESS._replace(cursor=Cursor("x", Position([0.1], ["0.10"]), Position([2.0], ["2.00"])))),
        *(("progress", PROGRESS.advanced(Position(key))) for key in (0, "", [None, 2**70], 'é"\0\ud800😀')),
        ("progress", PROGRESS._replace(cursor=Cursor(last_value=3)).tried_ahead("x").backed_off()),
        ("owner", None),
        ("tallies", Tallies()),
        ("lease_until", None),
        ("last_error", "{}"),
    ],
)
def test_a_value_comes_back_as_it_went(attribute, value):
    assert decode(attribute, encode(attribute, value)) == value


@pytest.mark.parametrize(
    ("attribute", "stored", "value"),
    [
        ("progress", "", Progress()),
        ("progress", '{"open": true, "done": 2}', Progress(open=True, counts=Counts(done=2))),
        ("owner", "", None),
        ("owner", '{"trigger": "command", "started": 1}', RunOwner(trigger="command", started=1)),
        ("tallies", "", Tallies()),
    ],
)
def test_what_is_missing_takes_its_default(attribute, stored, value):
    assert decode(attribute, stored) == value
