from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connections
from django.utils import timezone

from maintenance import Batch, run_now, task
from maintenance.models import Run, TaskState
from tests.site.shop.models import Item
from tests.support.clock import now
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, later, make_items, status, trigger


class StateElsewhere:
    def db_for_write(self, model, **hints):
        return "other" if model._meta.app_label == "maintenance" else "default"

    def db_for_read(self, model, **hints):
        return "lagging-replica"  # no such database, so any read that is routed here fails


@on_all_databases
def test_state_and_items_are_read_from_the_databases_they_are_written_to(other_database, settings):
    make_items(5, bad={2})
    settings.DATABASE_ROUTERS = [StateElsewhere()]

    @task(name="job")
    class Job(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            item.done += 1
            item.save()
            self.run.notify(item.pk, "done")
            assert not item.bad

    assert (run_now("job").processed, command("run", "maintenance.watchdog").code) == (4, 0)
    assert [item["key"] for item in status("job")["failed_items"]] == ["2"]
    assert list(Item.objects.using("default").order_by("pk").values_list("done", flat=True)) == [1, 0, 1, 1, 1]
    assert not TaskState.objects.using("default").exists() and not Run.objects.using("default").exists()
    assert not connections["other"].in_atomic_block


@on_all_databases
@pytest.mark.parametrize("use_tz", [True, False])
def test_a_calendar_fires_once_a_day_across_berlins_clock_changes(database, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Europe/Berlin"
    berlin, slots = ZoneInfo("Europe/Berlin"), []
    task(name="job", cron="30 2 * * *")(lambda run: slots.append(run.scheduled_for))
    for eve in (datetime(2040, 3, 24, 22, tzinfo=UTC), datetime(2040, 10, 27, 22, tzinfo=UTC)):
        later(eve.timestamp() - now())
        trigger("job")
        slots.clear()
        for _ in range(18):
            later(timedelta(minutes=20).total_seconds())
            trigger("job")
        (slot,) = slots
        assert timezone.is_aware(slot) == use_tz
        assert slot.astimezone(berlin).date() == (eve + timedelta(days=1)).date()


def test_a_failed_slot_stays_owed_with_the_same_key_and_cooldown_does_not_hold_a_new_one(database):
    slots = []

    @task(name="job", cron="@hourly", cooldown=2000)
    def job(run):
        slots.append(run.scheduled_for)
        assert len(slots) != 1

    assert ending(trigger("job")) == "skipped/not_due", "a new task owes no past slot"
    later(3600 - now() % 3600 + 1)
    assert trigger("job").status == "failed"
    later(2100)
    assert [trigger("job").status for _ in range(2)] == ["succeeded", "skipped"]
    later(1500)
    assert trigger("job").status == "succeeded"
    assert slots[0] == slots[1] == slots[2] - timedelta(hours=1)
