"""Batches whose items() returns strings or integers."""

from pathlib import Path

import pytest
from django.db.models import F, TextChoices

from maintenance import Purge, run_now, task
from maintenance.testing import run_task
from tests.site.shop.models import Item
from tests.support.batches import declare, done, ledgered, with_both_handlers
from tests.support.clock import later
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, ending, make_items, status, trigger

pytestmark = pytest.mark.usefixtures("database")


def over(items, bad=(), **attributes):
    """Declare "job" over `items()`, and return the list of what it has handled."""
    seen = []

    def handle(batch, item):
        if item in bad:
            raise ValueError(f"bad {item!r}")
        seen.append(item)

    declare(handle, items=lambda self: items(), **attributes)
    return seen


@with_both_handlers
@pytest.mark.parametrize("kind", [list, tuple, set, iter, dict.fromkeys])
def test_each_item_is_handled_once_in_sorted_order(kind, paged):
    seen = over(lambda: kind(["b", 10, "", "a", 9, "b", "10", 0]), paged=paged, page_size=3)
    assert (run_now("job").processed, seen) == (7, [0, 9, 10, "", "10", "a", "b"])


def test_an_empty_list_is_idle():
    over(list)
    assert ending(run_now("job")) == "idle/nothing_to_do"


def test_a_pass_resumes_whatever_has_changed_and_the_next_starts_from_the_top():
    names = ["b", "d", "f", "h"]
    seen = over(lambda: names)
    run_task("job", interrupt_after=2)
    names[:] = ["z", "h", "g", "b", "a"]
    assert ending(run_task("job")) == "succeeded/drained"
    assert seen == ["b", "d", "g", "h"]
    seen.clear()
    run_task("job")
    assert seen == ["a", "b", "g", "h", "z"]


@on_all_databases
@pytest.mark.slow
def test_any_string_can_be_the_cursor_or_a_failed_item():
    names = ["A", "a", "a ", "a\x00", "x" * 5000, "\udcff", "\U0001f600", 1, "1", 10**30]
    bad = {*names}
    seen = over(lambda: names, bad, max_items=1, max_consecutive_errors=None, retry_delay=3600)
    assert [run_now("job").items_failed for _ in names] == [1] * len(names)
    bad.clear()
    later(2 * 3600)
    for _ in names:
        trigger("job")
        later(60)
    assert (sorted(map(repr, seen)), ledgered()) == (sorted(map(repr, names)), {})


@with_both_handlers
@pytest.mark.slow
def test_a_bad_item_is_retried_then_quarantined_and_leaves_with_its_list(paged):
    names, quarantined = ["a", "b", "c"], []
    hook = lambda self, item, error: quarantined.append(item)  # noqa: E731
    over(lambda: names, {"b"}, paged=paged, max_attempts=2, on_quarantine=hook)
    assert (run_now("job").processed, ledgered()) == (2, {"b": (1, False)})
    later(3600)
    run_now("job")
    assert (ledgered(), quarantined) == ({"b": (2, True)}, ["b"])
    names.remove("b")
    trigger("maintenance.watchdog", won=True)
    later(1)
    trigger("maintenance.watchdog", won=True)
    run_now("job")
    assert ledgered() == {}


def test_a_failed_item_is_retried_although_a_filter_on_last_success_leaves_it_out():
    seen, bad = [], {"old"}

    def handle(batch, item):
        assert item not in bad
        seen.append(item)

    since = lambda self: self.run.last_success  # noqa: E731
    declare(handle, items=lambda self: [] if since(self) and since(self).year > 1970 else ["old", "other"])
    run_now("job")
    bad.clear()
    later(3600)
    run_now("job")
    assert (seen, alerts()) == (["other", "old"], [])


def test_a_retry_gets_the_item_as_it_was_listed():
    class Colour(TextChoices):
        RED = "red"

    bad = {"red"}
    seen = over(lambda: Colour, bad)
    run_now("job")
    bad.clear()
    later(3600)
    trigger("job")
    assert seen[0] is Colour.RED


@on_all_databases
def test_a_flat_values_list_commits_with_its_cursor_and_skips_rows_that_have_left():
    make_items(5, bad={4})

    def handle(batch, key):
        Item.objects.filter(pk=key).update(done=F("done") + 1)
        Item.objects.filter(pk=2).update(rank=1)
        assert key != 4

    declare(handle, items=lambda self: Item.objects.filter(rank=0).values_list("pk", flat=True))
    assert run_now("job").processed == 3
    assert done() == {1: 1, 2: 0, 3: 1, 4: 0, 5: 1}


@pytest.mark.parametrize(
    ("items", "advice"),
    [
        (lambda: None, "items() returned None. Return a QuerySet"),
        (lambda: "path", "items() returned 'path'"),
        (lambda: ["a", Path("b")], "Give str(path)"),
        (lambda: ["a", None], "Leave out None"),
        (lambda: [1, True], "gave True"),
        (lambda: [1, 1.5], "Give str(value)"),
        (lambda: [{"id": 1}], "write a Feed"),
        (lambda: list(Item.objects.all()), "Return a QuerySet as it is"),
        (lambda: Item.objects.values_list("pk"), "flat=True"),
    ],
)
def test_anything_else_is_refused_before_the_first_item(items, advice):
    make_items(1)
    seen = over(items)
    result = run_now("job")
    assert (result.status, seen) == ("failed", [])
    assert advice in result.error


def test_a_dry_run_counts_the_items_and_handles_none():
    seen = over(lambda: iter("abc"))
    assert (command("run", "job", "--dry-run", "--json").json[0]["items"], seen) == (3, [])


def test_several_workers_are_refused():
    seen = over(lambda: ["a"], options={"workers": 2})
    assert ("Remove workers" in run_now("job").error, seen) == (True, [])


def test_a_backfill_over_strings_finishes():
    seen = over(lambda: ["a", "b", "c"], options={"once": True}, max_items=2)
    for _ in range(4):
        trigger("job", won=True)
        later(60)
    assert (seen, status("job")["health"]) == (["a", "b", "c"], "done")


def test_a_purge_of_paths_is_pointed_to_a_batch_and_not_to_a_feed():
    task(name="job")(type("Job", (Purge,), {"items": lambda self: ["a.txt"]}))
    error = run_now("job").error
    assert "plain Batch" in error and "Feed" not in error
