"""The verbs, flags, JSON keys and exit codes that scripts and crontabs rely on."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import execute_from_command_line

from maintenance import nudge, task

SUMMARY = (
    "name health why running runs failures processed quarantined last_run last_success last_status last_reason "
    "last_error code"
)
RESULT = "name status reason processed items_failed error"
KEYS = {
    "run surface.job": RESULT,
    "run surface.job surface.feed --budget 5": RESULT,
    "run --all": RESULT,
    "run --due": RESULT,
    "run surface.job --queue": "name queued",
    "run surface.job --dry-run": "name would_run items plan warning error",
    "status": SUMMARY,
    "status surface.job": f"{SUMMARY} activity advice recent_runs failed_items",
    "check": "name health why",
    "verify": "name verdict why has_expect",
    "simulate --rps 2.5": "name duration runs_per_day usual_gap p99_gap share_running",
    **{
        f"{verb} {which}": "name changed"
        for verb in ("pause", "resume", "unlock")
        for which in ("surface.job", "--all")
    },
    "rewind surface.batch": "name changed",
    "retry surface.feed": "name released",
    "retry surface.feed 2": "name released",
    "test-alert": "channel sent error",
}


@pytest.fixture
def manage(capsys, tasks):
    """Runs a command line as manage.py does. Gives the exit code and what was printed."""

    def manage(line):
        code = 0
        try:
            execute_from_command_line(["manage.py", "maintenance", *line.split()])
        except SystemExit as stop:
            code = stop.code
        return code, capsys.readouterr().out

    return manage


def missing(keys, found):
    return set(keys.split()) - set(found)


@pytest.mark.parametrize("line", KEYS)
def test_a_verb_keeps_its_flags_and_json_keys(manage, line):
    nudge("surface.job")
    rows = json.loads(manage(f"{line} --json")[1])
    assert isinstance(rows, list) and rows
    for row in rows:
        assert not missing(KEYS[line], row)


def test_sync_and_the_details_of_status_keep_their_json_keys(manage):
    assert not missing("tasks clusters", json.loads(manage("sync --json")[1]))
    (status,) = json.loads(manage("status surface.feed --json")[1])
    assert not missing("key attempts quarantined retry_at error payload", status["failed_items"][0])
    assert not missing(
        "started trigger status reason duration processed items_failed counters error output host pid release code",
        status["recent_runs"][0],
    )


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("run surface.job", 0),
        ("status -v 2 --no-color --traceback --skip-checks", 0),
        ("status --verbosity 0 --force-color", 0),
        ("--skip-checks status", 0),
        ("run surface.broken", 1),
        ("check", 1),
        ("verify", 1),
        ("run", 2),
        ("run no.such_task", 2),
        ("no-such-verb", 2),
        ("rewind surface.job", 2),
        ("run surface.interrupted", 130),
    ],
)
def test_an_exit_code_keeps_its_meaning(manage, line, code):
    @task(name="surface.broken")
    def broken():
        raise ValueError("broken")

    @task(name="surface.interrupted")
    def interrupted():
        raise KeyboardInterrupt

    assert manage(line)[0] == code


def test_a_held_lock_exits_with_75_unless_only_what_is_due_was_asked_for(manage):
    codes = []

    @task(name="surface.holder")
    def holder():
        with ThreadPoolExecutor(1) as other:
            codes.extend(other.map(lambda line: manage(line)[0], ["run surface.holder", "run --due surface.holder"]))

    assert manage("run surface.holder")[0] == 0
    assert codes == [75, 0]
