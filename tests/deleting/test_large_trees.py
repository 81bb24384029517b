"""A row with many dependants goes from the leaves up, in short transactions, unless that would be unsafe."""

import itertools
from types import SimpleNamespace

import pytest
from django.db import connection, models
from django.db.models import Exists, F, OuterRef

from maintenance.batch import purging
from maintenance.batch.deleting import collecting
from maintenance.models import FailedItem, Run
from maintenance.testing import run_task, travel
from tests.deleting.forum import notices, partly_deleted
from tests.deleting.schemas import declare, key, transactions
from tests.support.marks import on_all_databases, on_two_databases
from tests.support.shortcuts import command, ending, trigger

MOST = 80  # With `short_transactions`, no transaction changes more rows than this.


def planted(forums, items=None, **attributes):
    forums.schema.create()
    forums.plant()
    declare(items or forums.closed, **attributes)


def halfway(forums):
    return lambda: forums.Comment.objects.count() < 100


@on_all_databases
def test_no_transaction_holds_a_large_tree_and_the_run_counts_every_row(forums):
    planted(forums)
    forums.plant(2, topics=1, comments=200)
    forums.plant(3, topics=1, comments=1, closed=False)
    with transactions() as sizes:
        result = run_task("job")
    assert (ending(result), result.processed, forums.sizes()) == ("succeeded/drained", 2, (1, 1, 1))
    assert (max(sizes) <= MOST, sum(sizes)) == (True, 329)
    counts = {label.partition(".")[2]: count for label, count in Run.objects.get().deletes.items()}
    assert (counts, partly_deleted(), notices()) == ({"Forum": 2, "Topic": 7, "Comment": 320}, 0, [])


def test_small_trees_go_in_one_transaction(forums, monkeypatch):
    monkeypatch.setattr(collecting, "SHORT_TRANSACTION", 1000.0)
    planted(forums)
    with transactions() as sizes:
        run_task("job")
    assert sizes == [127]


def test_each_receiver_sees_whole_rows_once_with_the_roots_queryset_as_origin(forums):
    seen = []
    forums.schema.after_delete(forums.Comment, lambda instance, origin, **kw: seen.append((instance.old, origin.model)))
    planted(forums)
    with transactions() as sizes:
        run_task("job")
    assert (seen, max(sizes) <= 8) == ([(True, forums.Forum)] * 120, True)


@on_all_databases
def test_many_references_are_cleared_in_pages(forums):
    visit = forums.schema.model("Visit", forum=key(forums.Forum, models.SET_NULL))
    planted(forums)
    visit.objects.bulk_create(visit(forum_id=1) for _ in range(100))
    with transactions() as sizes:
        run_task("job")
    assert (visit.objects.filter(forum=None).count(), forums.sizes(), max(sizes) <= MOST) == (100, (0, 0, 0), True)


@on_all_databases
@pytest.mark.skipif(not hasattr(models, "DB_CASCADE"), reason="Django 6.1 added the database's own on_delete.")
def test_the_databases_own_cascades_are_paged_and_counted_and_send_no_signal(schema, short_transactions):
    owner = schema.model("Owner")
    child = schema.model("Child", owner=key(owner, models.DB_CASCADE))
    leaf = schema.model("Leaf", child=key(child, models.DB_CASCADE), seen_by=key(owner, models.DB_SET_NULL))
    schema.create()
    schema.after_delete(child, lambda **kwargs: pytest.fail("The database sends no signal."))
    owner.objects.create(pk=1)
    child.objects.bulk_create(child(pk=number, owner_id=1) for number in (1, 2))
    leaf.objects.bulk_create(leaf(child_id=[1, 2, None][number % 3], seen_by_id=1) for number in range(300))
    declare(owner.objects.all)
    with transactions() as sizes:
        run_task("job")
    assert sorted(Run.objects.get().deletes.values()) == [1, 2, 200]
    assert (leaf.objects.filter(seen_by=None).count(), leaf.objects.count(), len(sizes) > 4) == (100, 100, True)


@pytest.mark.slow
def test_a_chain_too_deep_for_django_is_deleted(schema):
    link = schema.model("Link", before=key("self"))
    schema.create()
    link.objects.bulk_create(link(pk=number, before_id=number - 1 or None) for number in range(1, 701))
    declare(lambda: link.objects.filter(before=None))
    assert (ending(run_task("job")), link.objects.count()) == ("succeeded/drained", 0)


@on_all_databases
def test_a_composite_key_is_no_obstacle(schema, short_transactions):
    numbers = {name: models.IntegerField() for name in "ab"}
    pair = schema.model("Pair", pk=models.CompositePrimaryKey("a", "b"), **numbers)
    link = models.ForeignObject(pair, models.CASCADE, from_fields=["x", "y"], to_fields=["a", "b"])
    part = schema.model("Part", x=models.IntegerField(), y=models.IntegerField(), pair=link)
    schema.create()
    pair.objects.bulk_create([pair(a=1, b=2), pair(a=2, b=1), pair(a=1, b=1)])
    part.objects.bulk_create(part(x=x, y=y) for x, y in [(1, 2), (2, 1), (1, 1)] * 90)
    declare(lambda: pair.objects.exclude(a=F("b")))
    with transactions() as sizes:
        assert run_task("job").processed == 2
    assert (list(part.objects.values_list("x", "y")), max(sizes) <= MOST) == ([(1, 1)] * 90, True)


def refuse(**kwargs):
    raise ValueError("Not this one.")


@pytest.mark.parametrize("model", ["Forum", "Comment"])
def test_a_pre_delete_receiver_may_veto_the_whole_tree(forums, model):
    planted(forums)
    last = getattr(forums, model).objects.latest("pk")
    forums.schema.before_delete(type(last), lambda instance, **kwargs: instance == last and refuse())
    assert (run_task("job").items_failed, forums.sizes()) == (1, (1, 6, 120))
    assert "pre_delete" in command("run", "job", "--dry-run").out


def test_a_constraint_behind_do_nothing_keeps_the_whole_tree(forums):
    receipt = forums.schema.model("Receipt", forum=key(forums.Forum, models.DO_NOTHING))
    planted(forums)
    receipt.objects.create(forum_id=1)
    assert (run_task("job").items_failed, forums.sizes()) == (1, (1, 6, 120))
    assert "DO_NOTHING" in command("run", "job", "--dry-run").out


def test_a_page_handler_of_ones_own_finds_all_dependants(forums):
    seen = []

    def process_page(self, rows):
        seen.append(forums.Comment.objects.count())
        rows[0].delete()

    planted(forums, process_page=process_page)
    run_task("job")
    assert (seen, sum(Run.objects.get().deletes.values())) == ([120], 127)


def without_new_comments(forums):
    """It stops matching once the comments have gone."""
    comments = forums.Comment.objects.filter(topic__forum=OuterRef("pk"))
    return forums.closed().filter(Exists(comments.filter(topic=101)), ~Exists(comments.filter(old=False)))


@on_all_databases
@pytest.mark.parametrize("attributes", [{}, {"resume": False}, {"options": {"atomic": False}}], ids=str)
def test_it_resumes_although_deleting_has_taken_the_root_out_of_items(forums, stop_when, attributes):
    planted(forums, lambda: without_new_comments(forums), **attributes)
    stop_when(lambda: not without_new_comments(forums))
    forums.Forum.objects.update(views=1)  # The rule does not read this.
    result = run_task("job")
    assert (ending(result), result.processed, forums.sizes()) == ("succeeded/drained", 1, (0, 0, 0))
    assert (notices(), partly_deleted()) == ([], 0)


def test_it_resumes_after_a_rewind(forums, stop_when):
    planted(forums, lambda: without_new_comments(forums))
    stop_when(lambda: not without_new_comments(forums))
    assert command("rewind", "job").code == 0
    assert (run_task("job").processed, forums.sizes()) == (1, (0, 0, 0))


def test_a_budget_ends_the_run_between_transactions_and_each_run_gets_further(forums, monkeypatch):
    # A run deletes for as long as it took to find the leaves, so a slow moment there would let it finish the tree.
    ticks = itertools.count(1)
    monkeypatch.setattr(purging, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 1000))
    planted(forums, options={"at_least_every": "1h"})
    left = [120]
    while forums.Forum.objects.exists():
        with travel(60 * len(left)):
            result = trigger("job", won=True, budget=0.0001)
        left.append(sum(forums.sizes()))
        assert left[-1] < left[-2] + 7 and len(left) < 100, result
    assert len(left) > 2, "One run deleted the whole tree."


def test_a_receiver_that_changes_the_root_is_no_revival(forums):
    forums.schema.after_delete(forums.Topic, lambda **kwargs: forums.Forum.objects.update(closed=False))
    planted(forums)
    assert (run_task("job").processed, forums.sizes(), notices()) == (1, (0, 0, 0), [])


@on_all_databases
@pytest.mark.parametrize("between_runs", [False, True])
def test_a_revived_root_keeps_the_rest_and_raises_one_alert(forums, between_transactions, stop_when, between_runs):
    left = []

    def revive():
        if not left and halfway(forums)():
            forums.Forum.objects.update(closed=False)
            left.append(forums.sizes())

    planted(forums)
    if between_runs:
        stop_when(halfway(forums))
    between_transactions(revive)
    results = [run_task("job"), run_task("job")]
    assert ([forums.sizes()], sum(each.processed for each in results), partly_deleted()) == (left, 0, 0)
    assert ["Forum 1 is partly deleted" in each for each in notices()] == [True]


def test_a_root_that_is_revived_before_the_first_delete_is_spared_in_silence(forums, between_transactions):
    def revive(execute, sql, *arguments):
        tried.append("_topic" in sql or any(tried))
        return execute(sql, *arguments)

    tried = []
    planted(forums)
    between_transactions(lambda: any(tried) and forums.Forum.objects.update(closed=False))
    with connection.execute_wrapper(revive):
        run_task("job")
    assert (any(tried), forums.sizes(), notices()) == (True, (1, 6, 120), [])


@on_all_databases
def test_dependants_that_keep_arriving_are_deleted_too(forums, between_transactions):
    def visit():
        if forums.Forum.objects.exists():
            forums.Comment.objects.create(topic=forums.Topic.objects.create(forum_id=1))
            forums.Comment.objects.create(topic=forums.Topic.objects.earliest("pk"))

    planted(forums)
    between_transactions(visit)
    assert (ending(run_task("job")), forums.sizes()) == ("succeeded/drained", (0, 0, 0))


@on_two_databases
def test_a_topic_that_a_visitor_moves_away_keeps_the_rest_of_its_comments(forums, between_transactions):
    left = []

    def move():
        if not left and (count := forums.Comment.objects.count()) < 300:
            left.append(count)
            forums.Topic.objects.update(forum=2)

    forums.schema.create()
    forums.plant(topics=1, comments=300)
    forums.plant(2, topics=0, closed=False)
    declare(forums.closed)
    between_transactions(move)
    assert (run_task("job").processed, forums.sizes()) == (1, (1, 1, left[0]))
    assert left[0] > 0


def test_a_tree_that_fails_halfway_is_a_failed_item_and_its_retry_finishes_it(forums):
    broken = [True]
    forums.schema.after_delete(forums.Topic, lambda instance, **kwargs: broken and instance.pk == 104 and refuse())
    planted(forums, lambda: without_new_comments(forums))
    assert (run_task("job").items_failed, run_task("job").items_failed, FailedItem.objects.get().key) == (1, 0, "1")
    broken.clear()
    with travel("10m"):
        assert run_task("job").processed == 1
    assert (forums.sizes(), FailedItem.objects.count(), partly_deleted()) == ((0, 0, 0), 0, 0)


def test_a_root_that_someone_else_finishes_is_forgotten(forums, stop_when):
    planted(forums)
    stop_when(halfway(forums))
    assert partly_deleted() == 1
    forums.Forum.objects.all().delete()
    assert (run_task("job").processed, partly_deleted(), notices()) == (0, 0, [])


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_workers_finish_a_tree_that_has_left_items(forums, stop_when):
    planted(forums, lambda: without_new_comments(forums), options={"workers": 2, "heavy": True})
    stop_when(lambda: not without_new_comments(forums))
    assert (run_task("job").processed, forums.sizes(), partly_deleted()) == (1, (0, 0, 0), 0)
