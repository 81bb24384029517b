import pytest

from maintenance.rules.progress import Breaker, Counts, CrashProbe, Cursor, Position, Progress
from tests.adoption.manual import PAGES

# No field has its default, so a transition that touches one too many is noticed.
MID_PASS = Progress(
    open=True,
    started=100.0,
    nudges=2,
    cursor=Cursor("pk", Position([4]), Position([9]), 9),
    counts=Counts(done=10, failed=3, last_size=50, run_done=4, run_failed=1),
    breaker=Breaker(("a",), outage=True),
    probe=CrashProbe(deaths=1, items_left=5, trying="t", suspect="s"),
    ledger_cursor=7,
)
NEW = Cursor("-pk", None, Position([1]), 12)
PASSED, CLEARED = CrashProbe(0, 4, "", "s"), CrashProbe(0, 4, "", "")
AHEAD = Breaker(outage=True, backoffs=2, done_ahead=("x",))
OUTAGE = Breaker(outage=True)
NO_RUN = Counts(10, 3, 50)


def row(transition, *arguments, start=None, **changes):
    """`start` is how the value differs from MID_PASS beforehand. `changes` is everything that changes."""
    keywords = {name: changes.pop(name) for name in ("died", "hung", "at") if name in changes}
    return pytest.param(transition, arguments, keywords, start or {}, changes, id=transition)


TABLE = [
    row("opened", NEW, 200.0, 3, start={"open": False}, open=True, cursor=NEW, started=200.0, nudges=3),
    row("advanced", Position([5], ["5"]), cursor=Cursor("pk", Position([5], ["5"]), Position([9]), 9)),
    row("counted", 6, 2, counts=Counts(12, 4, 50, 6, 2)),
    row("counted", 4, 1),
    row("counted", 6, 2, start={"open": False}, counts=Counts(10, 3, 50, 6, 2)),
    row("closed", open=False, counts=Counts(last_size=13), probe=CrashProbe(1, 0, "t", "s")),
    row("closed", start={"counts": Counts(last_size=50), "probe": CrashProbe()}, open=False),
    row("rewound", cursor=Cursor(), counts=Counts(last_size=50), probe=CrashProbe()),
    row("attempting", "x", probe=CrashProbe(1, 5, "x", "s")),
    row("succeeded", breaker=Breaker(), probe=PASSED),
    row("succeeded", start={"probe": CrashProbe()}, breaker=Breaker()),
    row("passed_over", probe=PASSED),
    row("passed_over", "x", probe=PASSED),
    row("passed_over", "s", probe=CLEARED),
    row("failed", "b", 3, start={"breaker": Breaker(("a",))}, breaker=Breaker(("a", "b")), probe=PASSED),
    row("failed", "b", 2, start={"breaker": Breaker(("a",))}, breaker=Breaker(outage=True), probe=PASSED),
    row("failed", "b", 1, start={"breaker": Breaker()}, breaker=Breaker(outage=True), probe=PASSED),
    row("failed", "b", None, start={"breaker": Breaker(("a",))}, breaker=Breaker(), probe=PASSED),
    row("failed", "s", 3, breaker=Breaker(("a", "s"), outage=True), probe=CLEARED),
    row("tried_ahead", "x", breaker=Breaker(("a",), outage=True, done_ahead=("x",))),
    row("backed_off", breaker=Breaker(("a",), outage=True, backoffs=1)),
    row("succeeded", start={"breaker": AHEAD}, breaker=Breaker(done_ahead=("x",)), probe=PASSED),
    row("opened", NEW, 100.0, 2, start={"breaker": AHEAD}, cursor=NEW, breaker=AHEAD._replace(done_ahead=())),
    row("estimated", 7, total=20),
    row("estimated", None, total=0),
    row("ledger_checked", 20, ledger_cursor=20),
    row("probing_if_needed", 500),
    row("probing_if_needed", 500, start={"probe": CrashProbe(2)}, probe=CrashProbe(2, 500)),
    row("closed", start={"breaker": AHEAD, "counts": Counts(), "probe": CrashProbe()}, open=False, breaker=OUTAGE),
    row("run_ended", died=True, hung=True, at="h", counts=NO_RUN, probe=CrashProbe(3, 5, "", "h")),
    row("run_ended", died=False, counts=NO_RUN, probe=CrashProbe(1, 5, "", "s")),
    row("run_ended", died=True, counts=NO_RUN, probe=CrashProbe(2, 5, "", "t")),
    row("run_ended", died=True, start={"probe": PASSED}, counts=NO_RUN, probe=CrashProbe(1, 4, "", "s")),
]


@pytest.mark.parametrize(("transition", "arguments", "keywords", "start", "changes"), TABLE)
def test_a_transition_changes_this_and_nothing_else(transition, arguments, keywords, start, changes):
    before = MID_PASS._replace(**start)
    assert getattr(before, transition)(*arguments, **keywords) == before._replace(**changes)


def test_each_transition_is_in_the_table_and_in_the_manual():
    transitions = {name for name, value in vars(Progress).items() if callable(value) and not name.startswith("_")}
    assert transitions == {case.id for case in TABLE}
    assert {name for name in transitions if f"| `{name}` |" not in PAGES["architecture.md"]} == set()


def test_an_item_that_kills_its_process_is_the_suspect_after_three_deaths():
    progress = Progress().opened(NEW, 100.0, 0).run_ended(died=True).probing_if_needed(3)
    assert not progress.probe.items_left
    progress = progress.run_ended(died=True).probing_if_needed(3)
    progress = progress.attempting("good").succeeded().attempting("deadly").run_ended(died=True)
    assert (progress.probe.suspect, progress.probe.items_left) == ("deadly", 2)
    assert progress.failed("deadly", 10).succeeded().probe == CrashProbe()


def test_a_pass_adds_up_its_runs():
    first = Progress().opened(NEW, 100.0, 0).counted(1, 0).counted(3, 1).run_ended(died=True)
    assert first.counted(2, 0).closed().counts == Counts(last_size=6)
