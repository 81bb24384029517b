"""A task that would give a wrong result does no work, also on a server that runs no system checks."""

from datetime import UTC, datetime, timedelta

import pytest
from django.core.checks import run_checks
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from maintenance import conf, run_now, task
from maintenance.contrib import delete_older_than, keep_newest, run_command
from maintenance.declare import registry
from maintenance.testing import run_task
from tests.site.shop.models import Item, Note
from tests.support.batches import declare, done
from tests.support.shortcuts import alerts, live_through, make_items, status, trigger, watch

pytestmark = pytest.mark.usefixtures("database")
LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)


def errors():
    return [each.id.removeprefix("maintenance.") for each in run_checks(tags=["maintenance"]) if each.is_serious()]


def test_once_with_cron_does_no_work_and_alerts_once():
    ran = []
    task(name="job", once=True, cron="03:00")(lambda: ran.append(1))
    assert (errors(), "window=" in trigger("job").error, ran) == (["E016"], True, [])
    live_through(180, 60, "job")
    assert (status("job")["health"], alerts()) == ("failing", [("job", "failing")])


def test_a_refused_batch_goes_on_from_its_cursor_once_it_is_corrected(settings):
    make_items(4)
    batch = declare(max_items=2, options={"once": True})
    run_now("job")
    settings.MAINTENANCE = {"TASKS": {"job": {"cron": "03:00"}}}
    assert (run_task(batch).status, sum(done().values())) == ("failed", 2)
    settings.MAINTENANCE = {}
    run_now("job")
    assert done() == dict.fromkeys([1, 2, 3, 4], 1)


def test_a_refused_task_that_is_switched_off_passes_the_checks_but_cannot_be_forced():
    task(name="job", enabled=False)(lambda period: 1)
    assert (errors(), run_now("job").status) == ([], "failed")


@pytest.mark.parametrize(("purge", "amount"), [(delete_older_than, "7d"), (keep_newest, 1)])
@pytest.mark.parametrize(
    ("rows", "left"), [(Note, 4), ("shop.Note", 4), (Note.plain.all(), 1), (Note.plain, 1)], ids=range(4)
)
def test_a_default_manager_that_hides_rows_is_refused(purge, amount, rows, left):
    for trashed in (True, False, False):
        Note.plain.create(created=LONG_AGO, trashed=trashed)
    Note.plain.create()
    purge(rows, "created", amount, name="job")
    assert errors() == ["E015"] * (left == 4)
    assert ("pass Note.objects.all()" in run_now("job").error, Note.plain.count()) == (left == 4, left)


def test_a_manager_that_works_only_during_a_run_is_judged_then(monkeypatch):
    tenant = []
    Note.plain.create(created=LONG_AGO)
    monkeypatch.setattr(type(Note.objects), "get_queryset", lambda self: Note.plain.filter(trashed=tenant[0]))
    delete_older_than(Note, "created", "7d", name="implied")
    delete_older_than(Note.objects, "created", "7d", name="chosen")
    assert errors() == []
    tenant.append(False)
    assert ("hides some rows" in run_now("implied").error, Note.plain.count()) == (True, 1)
    assert (run_now("chosen").processed, Note.plain.count()) == (1, 0)


@pytest.mark.parametrize(
    ("make", "refused"),
    [
        (lambda now: (Item, Q(created__lt=now - timedelta(days=1))), True),
        (lambda now: (Item.objects.exclude(created__gt=now), None), True),
        (lambda now: (Item, Q(pk__in=Item.objects.filter(created__range=(LONG_AGO, now)).values("pk"))), True),
        (lambda now: (Item, Q(created__lt=Now())), False),
        (lambda now: (Item.objects.filter(created__gte=LONG_AGO), None), False),
    ],
)
def test_a_filter_on_the_time_of_start_up_is_refused(make, refused):
    Item.objects.create(created=LONG_AGO)
    rows, where = make(timezone.now().replace(microsecond=123))
    delete_older_than(rows, "created", "7d", where=where, name="job")
    run_now("job")
    assert (errors(), Item.objects.exists()) == (["E018"] * refused, refused)


@pytest.mark.parametrize(
    ("overrides", "enabled"),
    [
        ({"enabled": False, "cooldown": "soon"}, False),
        ({"enabled": "flase"}, False),
        ({"enable": False}, False),
        ({"disabled": True}, False),
        (False, False),
        ({"cooldown": "soon"}, True),
        ({"enabled": True, "cooldown": "soon"}, True),
    ],
)
def test_a_wrong_override_that_may_mean_off_switches_the_task_off(settings, overrides, enabled):
    task(name="job")(lambda: 1)
    settings.MAINTENANCE = {"TASKS": {"job": overrides}}
    assert (errors(), trigger("job", won=True).status) == (["E004"], "succeeded" if enabled else "skipped")


def test_an_override_for_an_unknown_task_raises_an_alert(settings):
    settings.MAINTENANCE = {"TASKS": {"shop.purg": {"enabled": False}}}
    watch()
    assert alerts() == [("", "misconfigured")]


def test_a_cron_in_the_settings_replaces_a_ready_made_tasks_default_interval(settings):
    run_command("chatter")
    run_command("chatter", name="chosen", at_least_every="2d")
    assert registry.get("command.chatter").at_least_every == 86400
    settings.MAINTENANCE = {"TASKS": {name: {"cron": "@weekly"} for name in ("command.chatter", "chosen")}}
    assert [registry.get(name).at_least_every for name in ("command.chatter", "chosen")] == [None, 2 * 86400]


def test_days_given_as_a_plain_number_do_not_erase_the_failures(settings):
    settings.MAINTENANCE = {"KEEP_FAILURES": 90}
    assert (errors(), conf.get().KEEP_FAILURES) == (["E002"], 30 * 86400)
