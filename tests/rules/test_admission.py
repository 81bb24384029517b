from math import inf

import pytest

from maintenance.rules.admission import RunMode, Trigger, Wait, decide, only_retries, owed_slot
from maintenance.rules.options import Task
from maintenance.rules.progress import Progress
from maintenance.rules.state import State, Tallies

HOUR = 3600
SLOT = 500_000 * HOUR
NOW = SLOT + 600
SOON, LATER = NOW + 30, NOW + 90

DICE = Task(name="job", probability=0.1)
BRIEF = Task(name="job", lease=3)
HOURLY = Task(name="job", cron="0 * * * *")
INTERVAL = Task(name="job", at_least_every=100)
BATCH = Task(name="job", body=object)
HOURLY_BATCH = Task(name="job", body=object, cron="0 * * * *")
DISABLED = Task(name="job", enabled=False)
FIXED = Task(name="job", code="new")

PAUSED = {"paused": True}
NUDGED = {"nudges": 1, "nudged_at": NOW - 5}
FORCED = {"forced_at": NOW - 7}
COOLING = {"cooldown_until": SOON}
QUEUED = {"queued_until": SOON + 160}  # Requests wait for a worker only for the first 20 s of the mark.
RUNNING = {"lease_until": SOON}
OPEN = {"progress": Progress(open=True, started=NOW - 50)}
FAILING = {"backoff_until": LATER, "tallies": Tallies(versions={DICE.version: {"waits": True}})}
SLICED = OPEN | COOLING | {"last_reason": "budget"}

WON, ALL, FORCE = {"mode": RunMode.WON}, {"mode": RunMode.FORCED_UNLESS_PAUSED}, {"mode": RunMode.FORCED}
REQUEST, WORKER = {"trigger": Trigger.REQUEST}, {"trigger": Trigger.SCHEDULE}

# The task, its state, who asks; then why it waits (None: it starts), and from when it may start.
TABLE = {
    "nothing is due": (DICE, {}, {}, Wait.NOT_DUE, inf),
    "a win need not be due": (DICE, {}, WON, None, 0),
    "a nudge": (DICE, NUDGED, {}, None, NOW - 5),
    "a nudge from a clock that is ahead": (DICE, NUDGED | {"nudged_at": LATER}, {}, None, NOW),
    "a served nudge": (DICE, NUDGED | {"nudges_served": 1}, {}, Wait.NOT_DUE, inf),
    "a slot has come": (HOURLY, {}, {}, None, SLOT),
    "a served slot": (HOURLY, {"slots_served_until": SLOT}, {}, Wait.NOT_DUE, SLOT + HOUR),
    "a slot from before the task": (HOURLY, {"first_seen": SLOT + 1}, {}, Wait.NOT_DUE, SLOT + HOUR),
    "an interval is just over": (INTERVAL, {"served_at": NOW - 100}, {}, None, NOW),
    "an interval is not over": (INTERVAL, {"served_at": NOW - 99}, {}, Wait.NOT_DUE, NOW + 1),
    "a first interval": (INTERVAL, {"first_seen": NOW}, {}, Wait.NOT_DUE, NOW + 100),
    "an open pass": (BATCH, OPEN, {}, None, NOW - 50),
    "a retry has come": (BATCH, {"retry_at": NOW}, {}, None, NOW),
    "a retry lies ahead": (BATCH, {"retry_at": SOON}, {}, Wait.NOT_DUE, SOON),
    "a function that was a batch": (DICE, OPEN | {"retry_at": NOW}, {}, Wait.NOT_DUE, inf),
    "a pause stops what is due": (DICE, PAUSED | NUDGED, {}, Wait.PAUSED, inf),
    "a pause stops a win": (DICE, PAUSED, WON, Wait.PAUSED, inf),
    "a pause stops run --all": (DICE, PAUSED, ALL, Wait.PAUSED, inf),
    "a pause is named before a run": (DICE, PAUSED | RUNNING, {}, Wait.PAUSED, inf),
    "a stored force does not let run --all past a pause": (DICE, PAUSED | FORCED, ALL, Wait.PAUSED, inf),
    "a disabled task waits": (DISABLED, NUDGED, WON, Wait.DISABLED, inf),
    "unless it is forced by name": (DISABLED, {}, FORCE, None, NOW),
    "force passes every wait": (DICE, PAUSED | COOLING | FAILING | QUEUED, FORCE | REQUEST, None, NOW),
    "a stored force passes them too": (DICE, FORCED | PAUSED | COOLING | FAILING, {}, None, NOW - 7),
    "a served force": (DICE, FORCED | {"force_served": NOW - 7}, {}, Wait.NOT_DUE, inf),
    "run --all passes cooldown and back-off": (DICE, COOLING | FAILING, ALL, None, NOW),
    "force does not pass a run": (DICE, RUNNING, FORCE, Wait.RUNNING, NOW + 1),
    "a run with nothing due after it": (DICE, RUNNING, {}, Wait.RUNNING, inf),
    "a heartbeat carries the lease": (DICE, {"lease_until": NOW - 1, "beat_until": SOON}, WON, Wait.RUNNING, NOW + 1),
    "a lapsed lease": (DICE, {"lease_until": NOW}, WON, None, 0),
    "cooldown holds a win": (DICE, COOLING, WON, Wait.COOLDOWN, SOON),
    "cooldown holds a nudge": (DICE, COOLING | NUDGED, {}, Wait.COOLDOWN, SOON),
    "cooldown is no reason while nothing is due": (DICE, COOLING, {}, Wait.NOT_DUE, inf),
    "a new slot passes cooldown": (HOURLY, COOLING, {}, None, SLOT),
    "a started slot does not": (HOURLY, COOLING | {"slot": SLOT}, {}, Wait.COOLDOWN, SOON),
    "nor does a slot behind an open pass": (HOURLY_BATCH, COOLING | OPEN, {}, Wait.COOLDOWN, SOON),
    "a new interval passes cooldown": (INTERVAL, COOLING | {"served_at": NOW - 100}, {}, None, NOW),
    "a tried interval does not": (INTERVAL, COOLING | {"last_run": NOW - 1}, {}, Wait.COOLDOWN, SOON),
    "a worker's next slice passes cooldown": (BATCH, SLICED, WORKER, None, NOW - 50),
    "a request's next slice does not": (BATCH, SLICED, REQUEST, Wait.COOLDOWN, SOON),
    "back-off holds a win": (DICE, FAILING | COOLING, WON, Wait.BACKOFF, LATER),
    "back-off holds a new slot": (HOURLY, FAILING, {}, Wait.BACKOFF, LATER),
    "back-off is over": (DICE, FAILING | {"backoff_until": NOW}, WON, None, NOW),
    "back-off does not hold changed code": (FIXED, FAILING, WON, None, 0),
    "a request leaves a queued task": (DICE, QUEUED | NUDGED, REQUEST, Wait.QUEUED, SOON),
    "for no longer than a lease": (BRIEF, QUEUED | NUDGED, REQUEST, Wait.QUEUED, SOON - 17),
    "a worker takes it": (DICE, QUEUED | NUDGED, WORKER, None, NOW - 5),
    "a lost message": (DICE, NUDGED | {"queued_until": NOW + 160}, REQUEST, None, NOW),
}


def state(facts):
    return State(**{"name": "job", "now": NOW, "first_seen": SLOT - 60, **facts})


@pytest.mark.parametrize(("task", "facts", "how", "wait", "at"), TABLE.values(), ids=TABLE)
def test_decide(task, facts, how, wait, at):
    decision = decide(task, state(facts), **how)
    assert (decision.wait, decision.at, decision.starts) == (wait, at, wait is None)


@pytest.mark.parametrize(
    ("facts", "alone"),
    [({"retry_at": NOW}, True), ({"retry_at": SOON}, False), ({"retry_at": NOW} | NUDGED, False), ({}, False)],
)
def test_only_retries(facts, alone):
    assert only_retries(BATCH, state(facts)) is alone


@pytest.mark.parametrize(
    ("task", "facts", "slot"),
    [
        (DICE, {"slot": SLOT}, None),
        (HOURLY, {"slots_served_until": SLOT - 5 * HOUR}, SLOT),
        (HOURLY, {"slots_served_until": SLOT}, None),
        (HOURLY, {"slot": SLOT - HOUR}, SLOT - HOUR),
        (HOURLY_BATCH, OPEN, None),
    ],
)
def test_owed_slot(task, facts, slot):
    assert owed_slot(task, state(facts)) == slot
