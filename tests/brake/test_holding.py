"""Which passes are held, what the wait looks like, and how it ends. Each is judged by the rows that are left."""

from contextlib import closing, nullcontext
from datetime import timedelta

import pytest
from django.db import connection, models
from django.test.utils import isolate_apps
from django.utils import timezone

from maintenance import Feed, operations, run_now, task
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.contrib import delete_older_than, keep_newest
from maintenance.declare import registry
from maintenance.models import Alert, Run
from maintenance.testing import dice, run_due, run_task
from tests.brake.purges import add, health, left, mistyped_during_the_run, purge
from tests.deleting.schemas import Schema, key
from tests.site.shop.models import Item, Part
from tests.support.batches import declare, done
from tests.support.clock import later
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, ending, endings, live_through, statements, trigger, watch

pytestmark = pytest.mark.usefixtures("database")

HELD, DRAINED = "skipped/needs_approval", "succeeded/drained"


def held(options=None, **attributes):
    add(150), add(50, rank=5)
    body = purge(options, **attributes)
    assert (ending(run_now("job")), left()) == (HELD, 200)
    return body


def have_passes(*sizes):
    for size in sizes:
        add(size)
        assert run_task("job").processed == size


@on_all_databases
def test_minutes_typed_for_days_delete_nothing_until_it_is_approved(client, settings):
    settings.MAINTENANCE = {"PROBE_TOKEN": "t0ken"}
    Item.objects.bulk_create(Item(created=timezone.now() - timedelta(hours=hours + 1)) for hours in range(200))
    delete_older_than(Item, "created", "30m", name="job")
    assert (ending(trigger("job", won=True)), left()) == (HELD, 200)
    watch()
    (alert,) = Alert.objects.all()
    assert alert.kind == health() == "needs_approval"
    assert "200 rows of shop.Item, which is 100% of the table" in alert.text and "maintenance approve job" in alert.text
    assert [(row["name"], row["health"]) for row in command("check", "--json").json] == [("job", "needs_approval")]
    assert command("verify").code == 1
    token = {"Authorization": "Bearer t0ken"}
    assert client.get("/probes/health/", headers=token).json()["tasks"] == {"job": "needs_approval"}
    assert '{task="job",health="needs_approval"} 1.0' in client.get("/probes/metrics/", headers=token).text

    assert "200 rows" in command("approve", "job").out
    assert (health(), ending(trigger("job")), left()) == ("ok", DRAINED, 0)
    live_through(60)
    assert (endings("job"), alerts()[1:]) == ([HELD, DRAINED], [("job", "recovered")])


@pytest.mark.parametrize(
    ("old", "new", "parts", "earlier", "goes"),
    [
        (101, 101, 0, (), True),
        (102, 101, 0, (), False),
        (100, 0, 0, (), True),
        (50, 0, 50, (), True),
        (50, 0, 51, (), False),
        (110, 0, 0, (120,), False),
        (110, 0, 0, (1, 11), True),
        (111, 0, 0, (1, 11, 2), False),
    ],
)
def test_it_takes_all_three_conditions(old, new, parts, earlier, goes):
    purge()
    have_passes(*earlier)
    add(old), add(new, rank=5)
    parent = Item.objects.first()
    Part.objects.bulk_create(Part(item=parent) for _ in range(parts))
    assert (ending(run_now("job")), left()) == ((DRAINED, new) if goes else (HELD, old + new))


def test_a_pass_of_several_runs_counts_whole_for_a_year_after_its_runs_are_pruned(settings):
    settings.MAINTENANCE = {"KEEP_RUNS": 0}
    purge(max_items=5)
    have_passes(1)
    add(12)
    assert [run_now("job").processed for _ in range(3)] == [5, 5, 2]
    watch()
    assert not Run.objects.filter(task="job").exists()
    add(120)
    later(360 * 86400)
    assert ending(run_now("job")) == "partial/max_items"
    command("cancel", "job")
    later(10 * 86400)
    assert (ending(run_now("job")), left()) == (HELD, 115)


def counts_in(action):
    with statements() as seen:
        action()
    return [sql for sql in seen if "COUNT(" in sql and "shop_item" in sql]


@pytest.mark.parametrize("earlier", [(), (1, 20)], ids=["small_share", "usual_size"])
def test_an_ordinary_pass_pays_one_bounded_count_and_an_empty_one_none(earlier):
    purge()
    have_passes(*earlier)
    add(0 if earlier else 300, rank=5)
    assert counts_in(lambda: run_now("job")) == []
    add(110)
    braked = counts_in(lambda: run_now("job"))
    add(110)
    assert len(braked) == len(counts_in(lambda: run_task("job"))) + 1 and "LIMIT" in braked[0]


@pytest.mark.slow
def test_a_day_of_waiting_brings_one_alert_one_stored_run_and_few_counts():
    body = held({"probability": 1, "at_least_every": 60})
    asked = []
    body.around_run = lambda self: asked.append(1) or nullcontext()
    live_through(1200, 60, "job")
    assert len(asked) <= 3
    live_through(26 * 3600, 3600, "job")
    assert (alerts(), endings("job"), left()) == ([("job", "needs_approval")], [HELD], 200)


def test_the_wait_ends_when_the_rule_is_corrected():
    body = held({"at_least_every": 60})
    body.below = 0
    later(120)
    assert ending(trigger("job", won=True)) == "skipped/not_due"
    later(200)
    assert (ending(trigger("job")), health(), left()) == ("idle/nothing_to_do", "ok", 200)


def test_new_code_is_judged_at_once(settings):
    held({"probability": 1})
    settings.MAINTENANCE = {"RELEASE": "next"}
    purge({"probability": 1}, confirm_over="80%")
    assert (ending(trigger("job", won=True)), health(), left()) == (DRAINED, "ok", 50)


@pytest.mark.parametrize("label", ["debug", "payment"])
def test_an_approval_survives_a_deploy_only_if_the_same_rows_are_chosen(settings, label):
    def deploy(release, chosen):
        settings.MAINTENANCE = {"RELEASE": release}
        purge(items=lambda self: Item.objects.filter(label=chosen), confirm_over=100)

    add(150, label="debug"), add(150, label="payment")
    deploy("first", "debug")
    assert ending(run_now("job")) == HELD
    command("approve", "job")
    deploy("second", label)
    if label == "payment":
        assert "would wait for approval" in command("run", "job", "--dry-run").out
        assert (ending(trigger("job")), health(), left()) == (HELD, "needs_approval", 300)
        command("approve", "job")
    assert (ending(trigger("job")), left(), Item.objects.filter(label=label).count()) == (DRAINED, 150, 0)


@on_all_databases
def test_a_rule_that_changes_in_mid_pass_gets_no_more_than_was_allowed():
    mistyped_during_the_run()
    result = run_now("job")
    assert (ending(result), result.processed, left()) == (HELD, 44, 296)
    assert "stopped after 44 items" in command("status", "job").out
    command("approve", "job")
    assert (ending(run_now("job")), left()) == (DRAINED, 0)


@on_all_databases
def test_a_rule_that_changes_between_two_runs_of_a_pass_deletes_nothing():
    ages = [40] * 20 + [1] * 300 + [40] * 20
    Item.objects.bulk_create(Item(created=timezone.now() - timedelta(days=days)) for days in ages)
    body = purge(age=timedelta(days=30), items=lambda self: Item.objects.filter(created__lt=timezone.now() - self.age))
    run_task("job", brake=True, interrupt_after=5)
    assert not any("LIMIT" in sql for sql in counts_in(lambda: run_task("job", brake=True, interrupt_after=5)))
    body.age = timedelta(minutes=30)
    assert (ending(run_now("job")), left()) == (HELD, 330)
    body.age = timedelta(days=30)
    assert (ending(run_now("job")), health(), left()) == (DRAINED, "ok", 300)


@pytest.mark.parametrize(("more", "result", "rows"), [(30, DRAINED, 50), (31, HELD, 231)])
def test_an_approval_covers_a_pass_that_has_grown_only_a_little(more, result, rows):
    held()
    command("approve", "job")
    add(more)
    assert (ending(trigger("job")), left()) == (result, rows)
    assert health() == ("ok" if result == DRAINED else "needs_approval")


@pytest.mark.parametrize(("approved", "more"), [(True, 40), (False, 151)])
def test_an_alert_that_no_longer_tells_the_size_is_followed_by_another(approved, more):
    held()
    watch()
    if approved:
        command("approve", "job")
    add(more)
    run_now("job")
    live_through(120)
    assert alerts() == [("job", "needs_approval")] * 2
    assert f"{150 + more} rows" in Alert.objects.latest("id").text


def test_an_approval_lasts_for_all_the_runs_of_its_pass_and_no_longer():
    held(max_items=100)
    command("approve", "job")
    assert [ending(run_now("job")) for _ in range(2)] == ["partial/max_items", DRAINED]
    add(150)
    assert (ending(run_now("job")), left()) == (HELD, 200)


def test_what_has_changed_since_it_was_shown_is_not_approved():
    body, job = held(), registry.get("job")
    token = operations.approval_token(operations.waiting_for_approval(job))
    run_now("job")
    body.below = 9
    run_now("job")
    for stale in (token, "", "x y", "nan nan"):
        with pytest.raises(operations.Refused):
            operations.approve(job, stale)
    body.below = 1
    run_now("job")
    assert len(operations.approve(job, token)) == 1


@pytest.mark.parametrize("approved", [False, True])
def test_cancel_ends_the_wait_and_withdraws_the_approval(approved):
    held({"at_least_every": 3600})
    if approved:
        command("approve", "job")
    assert command("cancel", "job", "--json").json[0]["changed"]
    assert (health(), ending(trigger("job"))) == ("ok", "skipped/not_due")
    assert not command("approve", "job", "--json").json[0]["changed"]
    assert (ending(run_now("job")), left()) == (HELD, 200)


@pytest.mark.parametrize(("confirm_over", "goes"), [(5, False), ("6", True), ("59%", False), (0.6, True), (None, True)])
def test_confirm_over_replaces_the_conditions_in_any_batch(confirm_over, goes):
    add(6), add(4, rank=5)
    declare(items=lambda self: Item.objects.filter(rank=0), confirm_over=confirm_over)
    assert (ending(run_now("job")), sum(done().values())) == ((DRAINED, 6) if goes else (HELD, 0))


def test_a_feed_cannot_be_counted_so_it_stops_at_its_confirm_over():
    seen = []

    @task(name="job")
    class Numbers(Feed):
        confirm_over = 3

        def fetch(self, after):
            return list(range((after or 0) + 1, 9))[:2]

        def key(self, number):
            return number

        def process(self, number):
            seen.append(number)

    assert (ending(run_now("job")), seen) == (HELD, [1, 2, 3])
    command("approve", "job")
    assert (ending(run_now("job")), seen) == (DRAINED, [*range(1, 9)])


def test_a_pass_that_is_too_slow_to_count_is_judged_by_its_preview(monkeypatch):
    monkeypatch.setattr(QuerySetSource, "items_left", lambda self, cursor: None)
    held()


def test_the_test_helpers_brake_only_when_asked(client):
    def win(**how):
        with dice(win="job", **how) as results:
            client.get("/")
        return results[0]

    def due(**how):
        later(7200)
        return run_due(**how)["job"]

    purge({"probability": 1, "at_least_every": 60}, confirm_over=1)
    for helper in (lambda **how: run_task("job", **how), due, win):
        add(2)
        assert (ending(helper(brake=True)), left()) == (HELD, 2)
        later(7200)
        assert (ending(helper()), left(), health()) == (DRAINED, 0, "ok")


@pytest.fixture
def schema():
    with closing(Schema()) as made:
        yield made


@pytest.mark.parametrize(("free", "goes"), [(20, True), (151, False)])
def test_protected_rows_do_not_count(schema, free, goes):
    account = schema.model("Account")
    invoice = schema.model("Invoice", account=key(account, models.PROTECT))
    schema.create()
    account.objects.bulk_create(account(pk=pk) for pk in range(1, 301))
    invoice.objects.bulk_create(invoice(account_id=pk) for pk in range(1, 301 - free))
    purge(items=lambda self: account.objects.all())
    assert (ending(run_now("job")), account.objects.count()) == ((DRAINED, 300 - free) if goes else (HELD, 300))


def test_dependants_in_the_purges_own_table_count_towards_its_share(schema):
    comment = schema.model("Comment", parent=key("self"))
    schema.create()
    comment.objects.bulk_create(comment(pk=pk, parent_id=1 if pk > 1 else None) for pk in range(1, 201))
    purge(items=lambda self: comment.objects.filter(parent=None))
    assert (ending(run_now("job")), comment.objects.count()) == (HELD, 200)


@on_all_databases
@isolate_apps("tests.site.shop")
def test_keep_newest_does_not_empty_a_table_whose_declared_key_repeats():
    class Reading(models.Model):
        sensor = models.IntegerField(primary_key=True)
        taken = models.IntegerField()

        class Meta:
            app_label, managed = "shop", False

    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE shop_reading (sensor integer, taken integer)")
        try:
            cursor.executemany("INSERT INTO shop_reading VALUES (%s, %s)", [(n % 3, n) for n in range(300)])
            keep_newest(Reading, "taken", 10, name="job")
            assert (ending(run_now("job")), Reading.objects.count()) == (HELD, 300)
        finally:
            cursor.execute("DROP TABLE shop_reading")
