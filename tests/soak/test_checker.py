"""The soak's checks on waiting, passes and writes, each given evidence that must pass and evidence that must fail."""

from dataclasses import fields, replace
from types import SimpleNamespace

import pytest

from benchmarks.soak import terms
from benchmarks.soak.checker import Evidence, hosting, passes, recovery, trees, waiting, writes
from benchmarks.soak.faults import Fault
from benchmarks.soak.journal import Run
from benchmarks.soak.load import Request
from benchmarks.soak.stacks import STACKS

CALM, END = 100.0, 300.0


def evidence(**given):
    empty = {field.name: [] for field in fields(Evidence)} | {"job_counts": {}, "posted": {}, "calm_since": None}
    return Evidence(**empty | {"calms": [(CALM, END)], "now": END + 50, "stack": STACKS["postgresql"]} | given)


def run(task, began, until, trigger="request", ending="succeeded/drained", hangs=()):
    steps = [began + 0.1, *range(int(began) + 1, int(until) + 1)]
    return Run(task, trigger, "web", 1, began, steps, hangs=[*hangs], ended=until + 0.2, ending=ending)


def job(task, kind="good", after=None, done=None, number=1000):
    done = int(after is not None) if done is None else done
    return SimpleNamespace(id=number, task=task, kind=kind, planted=10.0, done=done, done_at=after and CALM + after)


def timeouts(count):
    return [run("hung_items", CALM + 3 * n, CALM + 3 * n, ending="failed/timeout", hangs=[1]) for n in range(count)]


STRETCH = [job("bad_rows", "bad", number=number) for number in range(terms.STRETCH)]
TRIPS = [run("bad_rows", 20 + n, 20 + n, ending="failed/too_many_errors") for n in range(9)]


@pytest.mark.parametrize(
    ("jobs", "runs", "fails"),
    [
        ([job("hung_function", after=7)], [], False),
        ([job("hung_function", after=9)], [], True),
        ([job("hung_function")], [], True),
        ([job("hung_items", after=15)], timeouts(1), False),
        ([job("hung_items", after=20)], timeouts(1), True),
        ([job("hung_items", after=60)], timeouts(15), True),
        ([*STRETCH, job("bad_rows", after=30)], TRIPS, False),
        ([*STRETCH, job("bad_rows", after=40)], TRIPS, True),
        ([*STRETCH, job("bad_rows", after=40)], [*TRIPS, run("bad_rows", CALM + 5, CALM + 25)], False),
        ([*STRETCH, job("bad_rows", after=60)], [*TRIPS, run("bad_rows", CALM + 5, CALM + 25)], True),
        ([*STRETCH, job("bad_rows", after=50)], [*TRIPS[:4], run("bad_rows", 40, 40, ending="")], False),
        ([*STRETCH, job("bad_rows", after=50)], [run("bad_rows", 40, 40, ending="")], True),
        ([job("hung_items", after=20)], [run("hung_items", CALM + 1, CALM + 19)], True),
    ],
)
def test_good_work_may_wait_only_so_long(jobs, runs, fails):
    assert bool(waiting.good_work(evidence(jobs=jobs, runs=runs)).violations) is fails


@pytest.mark.parametrize(
    ("kind", "done", "counted", "fails"),
    [("good", 1, 1, False), ("good", 0, 0, True), ("good", 2, 2, True), ("hung", 1, 1, True), ("bad", 0, 1, True)],
)
def test_only_good_jobs_are_done_and_each_once(kind, done, counted, fails):
    seen = evidence(jobs=[job("hung_items", kind, done=done)], job_counts={"hung_items": counted})
    assert bool(waiting.jobs(seen).violations) is fails


@pytest.mark.parametrize(
    ("after", "refused", "fails"), [(20, False, False), (30, False, True), (None, False, True), (None, True, False)]
)
def test_an_alert_reaches_the_webhook_in_time_unless_it_is_refused(after, refused, fails):
    alert = {"task": "feed", "kind": "notice", "text": "25", "at": 10.0}
    key = terms.planted_alert(alert)
    seen = evidence(alerts=[alert], posted={key: CALM + after} if after else {}, refused={key} if refused else set())
    assert bool(waiting.webhook(seen).violations) is fails


@pytest.mark.parametrize(("until", "fails"), [(CALM + 40, False), (CALM + 110, True)])
def test_a_run_must_end(until, fails):
    assert bool(waiting.runs_end(evidence(runs=[run("feed", 10, until, "command")])).violations) is fails


@pytest.mark.parametrize(
    ("runs", "fails"),
    [
        ([run("feed", CALM - 5, END + 9, "command")], False),
        ([run("feed", CALM + 1, END + 9, "command")], False),
        ([run("feed", CALM - 5, END + 9, "schedule")], False),
        ([run("feed", CALM - 5, CALM + 50, "command"), run("feed", CALM + 55, CALM + 56)], False),
        ([run("feed", CALM - 5, CALM + 50, "command"), run("feed", CALM + 60, CALM + 61)], True),
        ([run("feed", CALM - 5, CALM + 50, "command")], True),
        ([], True),
    ],
)
def test_recovery_counts_a_live_run_whoever_started_it(runs, fails):
    others = [run(task, CALM + 1, CALM + 2) for task in terms.TASKS if task != "feed"]
    assert bool(recovery.check(evidence(runs=others + runs)).violations) is fails


def receipts(task, numbers, *ends):
    return [*((task, number) for number in numbers), *((f"{task} end", end) for end in ends)]


def runners(task, ending="succeeded/drained", second_from=11):
    """The first of them wrote the end that has the number 1."""
    first = run(task, 10, 20, ending=ending)
    first.pass_ends = [1]
    return [first, run(task, second_from, 40)]


GOOD = [number for number in range(1, terms.SPLIT_SIZE + 1) if not terms.is_bad(number)]
ASIDE = [("split quarantine", 97), ("split quarantine", 194)]
FILL = range(1, terms.BACKFILL_SIZE + 1)


@pytest.mark.parametrize(
    ("written", "runs", "once", "whole"),
    [
        (receipts("split", GOOD[::-1], 1) + receipts("split", GOOD[:9]), runners("split"), True, True),
        (receipts("split", GOOD[1:], 1) + receipts("split", [1, *GOOD], 2), runners("split"), True, True),
        (receipts("split", GOOD, 1, 2), runners("split", ending=""), True, True),
        (receipts("split", GOOD, 1, 2), runners("split"), False, True),
        (receipts("split", GOOD, 1, 2, 3), runners("split", ending=""), False, True),
        (receipts("split", [*GOOD, 5], 1), runners("split"), False, True),
        (receipts("split", [*GOOD, 97], 1), runners("split"), False, True),
        (receipts("split", GOOD[:100], 1) + receipts("split", GOOD[100:], 2), runners("split"), False, True),
        (receipts("split", GOOD, 1) + ASIDE, runners("split"), False, True),
        (receipts("split", GOOD[1:], 1) + receipts("split", GOOD, 2), runners("split"), True, False),
        (receipts("split", GOOD), runners("split"), True, False),
        (receipts("split", GOOD, 1), runners("split", second_from=30), True, False),
    ],
)
def test_a_split_pass_is_shared_writes_each_row_once_and_ends_once(written, runs, once, whole):
    seen = evidence(receipts=written + ASIDE, runs=runs)
    assert (not passes.split_once(seen).violations, not passes.split_complete(seen).violations) == (once, whole)


@pytest.mark.parametrize(
    ("numbers", "ends", "once", "whole"),
    [
        (FILL, [1], True, True),
        ([*FILL, 1], [1], False, True),
        (FILL, [1, 2], False, True),
        (FILL[1:], [1], True, False),
        (FILL, [], True, False),
    ],
)
def test_a_backfill_writes_each_row_once_and_ends_once(numbers, ends, once, whole):
    seen = evidence(receipts=receipts("backfill_0", numbers, *ends), runs=runners("backfill_0"))
    assert (not passes.backfills_once(seen).violations, not passes.backfills_complete(seen).violations) == (once, whole)


@pytest.mark.parametrize(
    ("rows_left", "fails"), [([0], False), ([0, 0], False), ([1], True), ([3, 0], True), ([], True)]
)
def test_a_gate_opens_and_only_when_no_row_is_left(rows_left, fails):
    opened = [(terms.gate("backfill_0"), terms.BACKFILL_SIZE - left) for left in rows_left]
    assert bool(passes.gates(evidence(receipts=opened)).violations) is fails


@pytest.mark.parametrize(
    ("stack", "fault", "answers", "fails"),
    [
        ("sqlite", Fault("freeze", 10, 15), [503], False),
        ("sqlite", Fault("freeze", 14, 19), [503], True),
        ("sqlite", Fault("hang_item", 10, 15), [503], True),
        ("pool", Fault("kill", 11, 12, host="web"), ["RemoteDisconnected"] * 2, False),
        ("mysql", Fault("kill", 11, 12, host="web"), ["RemoteDisconnected"] * 2, True),
        ("mysql", Fault("kill", 11, 12, host="web", holder="isolated"), ["RemoteDisconnected"], True),
    ],
)
def test_a_fault_excuses_only_the_requests_that_it_could_fail(stack, fault, answers, fails):
    made = [Request("web", "/", 10, 15, answer, terms.DATABASE_LOCKED * (answer == 503)) for answer in answers]
    assert bool(hosting.requests(evidence(stack=STACKS[stack], faults=[fault], requests=made)).violations) is fails


@pytest.mark.parametrize(
    ("stack", "hung_at", "fails"), [("sqlite", [10, 12.5], False), ("sqlite", [10], True), ("pool", [10, 12.5], True)]
)
def test_a_hang_holds_sqlites_lock_until_its_timeout_and_no_longer(stack, hung_at, fails):
    runs = [Run("hung_items", "request", "web", 1, at, hung_at=[at]) for at in hung_at]
    made = [Request("web", "/", 10, 15, 503, terms.DATABASE_LOCKED)]
    assert bool(hosting.requests(evidence(stack=STACKS[stack], runs=runs, requests=made)).violations) is fails


@pytest.mark.parametrize(("first", "fails"), [("schedule", False), ("request", True)])
def test_a_tenant_may_wait_longer_only_for_the_clusters_message(first, fails):
    others = [run(task, CALM + 1, CALM + 2) for task in terms.TASKS if task not in terms.TENANTS]
    tenants = [run(task, CALM + 14 + n, CALM + 20, "request" if n else first) for n, task in enumerate(terms.TENANTS)]
    assert bool(recovery.check(evidence(runs=others + tenants)).violations) is fails


@pytest.mark.parametrize(("turns", "fails"), [([6, 12], False), ([1, 2], True), ([1, 2, 6, 12], True)])
def test_a_tenant_may_wait_for_one_turn_of_each_other_tenant(turns, fails):
    *ahead, last = terms.TENANTS
    others = [run(task, CALM + 1, CALM + 2) for task in terms.TASKS if task not in terms.TENANTS]
    tenants = [run(ahead[n % 2], CALM + at, CALM + at) for n, at in enumerate(turns)] + [
        run(last, CALM + 18, CALM + 19)
    ]
    assert bool(recovery.check(evidence(runs=others + tenants)).violations) is fails


@pytest.mark.parametrize(("start_up", "fails"), [(7, False), (1, True)])
def test_an_isolated_task_has_recovered_once_its_process_is_launched(start_up, fails):
    others = [run(task, CALM + 1, CALM + 2) for task in terms.TASKS if task != terms.ISOLATED]
    isolated = replace(run(terms.ISOLATED, CALM + 12, CALM + 13), start_up=start_up)
    assert bool(recovery.check(evidence(runs=[*others, isolated])).violations) is fails


def test_work_that_was_late_in_one_calm_does_not_end_the_wait_in_the_next():
    late, fresh = job("hung_function", after=9), job("hung_function")
    fresh.planted = END + 1
    assert not waiting.is_over(evidence(jobs=[late, fresh], calm_since=END + 45), END + 45)
    assert waiting.is_over(evidence(jobs=[late, fresh], calm_since=END + 5), END + 5)


def after_visits(task, number, actions, row, closed_with=None):
    """One account, as the visitor's actions and one audit have left it. With no `row`, it is gone."""
    made = [SimpleNamespace(task=task, row=number, action=action, seen=1) for action in ("insert", *actions)]
    visited = {each: {} for each in terms.VISITED}
    if row is not None:
        visited[task][number] = SimpleNamespace(**{"due": True, "updates": 0, "audits": 1, "balance": 1} | row)
    receipt = (task, number) if closed_with is None else (terms.closing(task, number), closed_with)
    return evidence(writes=made, visited=visited, receipts=[receipt])


@pytest.mark.parametrize("task", terms.SAVING)
@pytest.mark.parametrize(
    ("actions", "row", "fails"),
    [
        (["update"], {"updates": 1}, False),
        (["update"], {}, True),
        (["deposit"], {"balance": terms.DEPOSIT + 1}, False),
        (["deposit"], {}, True),
        (["deposit"], {"balance": terms.DEPOSIT}, True),
        (["withdraw"], {"due": False}, False),
        (["withdraw"], {}, True),
        (["withdraw"], {"due": False, "audits": 2, "balance": 2}, True),
        (["update", "delete"], None, False),
        (["update", "delete"], {"updates": 1}, True),
        ([], None, True),
    ],
)
def test_a_save_may_undo_no_write_of_a_visitor(task, actions, row, fails):
    assert bool(writes.saved(after_visits(task, 1, actions, row)).violations) is fails


@pytest.mark.parametrize(
    ("actions", "closed_with", "fails"),
    [(["update", "deposit"], 2, False), (["update", "deposit"], 1, True), (["withdraw"], 0, True)],
)
def test_a_batch_may_delete_only_a_due_row_whose_changes_it_has_seen(actions, closed_with, fails):
    assert bool(writes.saved(after_visits("accounts", 4, actions, None, closed_with)).violations) is fails


WHOLE = terms.POSTS * (1 + terms.REACTIONS)
POSTS = range(terms.POSTS)


def after_a_purge(actions, left, signalled, alerts=0, lasting=terms.LASTING_THREADS):
    """Thread 77, after the visitor's (action, seen) pairs. It is gone unless some posts are `left`."""
    made = [
        SimpleNamespace(task=terms.TREES, row=77, action=each, seen=seen) for each, seen in [("insert", 0), *actions]
    ]
    threads = {number: SimpleNamespace(visitor="") for number in range(lasting)}
    if left:
        posts = [SimpleNamespace(id=post, updates=0, reactions=terms.REACTIONS) for post in left]
        threads[77] = SimpleNamespace(visitor="web", posts=posts)
    said = [
        {"id": number, "task": terms.TREES, "text": "soak.Thread 77 is partly deleted."} for number in range(alerts)
    ]
    receipts = [(terms.post_deleted(77), post) for post in signalled]
    return evidence(writes=made, visited={terms.TREES: threads}, receipts=receipts, alerts=said * 2)


@pytest.mark.parametrize(
    ("actions", "left", "signalled", "fails"),
    [
        ([], [], POSTS, False),
        ([], [], POSTS[1:], True),
        ([], [], [1, *POSTS[1:]], True),
        ([], POSTS, [0], True),
        ([("reply", 5)], [], [*POSTS, 99], False),
        ([("reply", 5)], [], POSTS, True),
        ([("edit", 0)], POSTS, [], True),
        ([("withdraw", WHOLE)], POSTS, [], False),
        ([("withdraw", WHOLE)], POSTS[1:], [0], True),
        ([("withdraw", WHOLE - 1 - terms.REACTIONS)], POSTS[1:], [0], False),
        ([("withdraw", 5)], [], POSTS, True),
    ],
)
def test_a_tree_goes_once_and_stops_going_when_it_is_revived(actions, left, signalled, fails):
    assert bool(trees.kept(after_a_purge(actions, left, signalled)).violations) is fails


def test_a_thread_that_was_never_due_must_stay():
    assert trees.kept(after_a_purge([], [], POSTS, lasting=terms.LASTING_THREADS - 1)).violations


@pytest.mark.parametrize(
    ("actions", "alerts", "fails"),
    [
        ([("withdraw", 5)], 1, False),
        ([("withdraw", 5)], 0, True),
        ([("withdraw", 5)], 2, True),
        ([("reply", 5)], 0, False),
        ([("reply", 5)], 1, True),
        ([("withdraw", WHOLE)], 0, True),  # No tree was ever seen halfway.
    ],
)
def test_one_alert_tells_of_each_tree_that_stays_partly_deleted(actions, alerts, fails):
    assert bool(trees.told(after_a_purge(actions, [], [], alerts)).violations) is fails
