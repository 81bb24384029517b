"""Values as people type them."""

import re
from datetime import UTC, datetime, time, timedelta

import celery
import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from maintenance import Expect, run_now, task
from maintenance.contrib import delete_older_than
from maintenance.testing import run_due, travel
from tests.admin.pages import options_shown
from tests.site.shop.models import Item
from tests.support.batches import declare
from tests.support.shortcuts import command, ending, make_items

pytestmark = pytest.mark.usefixtures("database")

SAME = [
    ("at_least_every", 300, ["5m", "300", " 5 MIN ", "5 Minutes", "300S", "every 5 minutes", "PT5M", "0:05:00"]),
    ("cooldown", 5400, ["1h30m", "1H 30M", "1.5h", "1 hour, 30 minutes", "1 hour and\N{NO-BREAK SPACE}30 mins"]),
    ("timeout", 86400, ["1d", "daily", "@Daily", "a day", "every day", "24 hours", "P1D", "1 day, 0:00:00"]),
    ("budget", 0.5, ["500ms", ".5", "0.5 s"]),
    ("timeout", None, ["None"]),
    ("probability", 0.007, ["0.7%", " 0.7 % ", "0.007", "7e-3"]),
    ("heavy", True, ["true", "Yes", " ON ", "1", 1]),
    ("enabled", False, ["False", "no", "off", "0"]),
    ("alert_after", 2, ["2", " 2 "]),
    ("timezone", "America/New_York", ["america/new_york", " AMERICA/New York "]),
    ("timezone", "UTC", ["utc", UTC]),
    ("cron", "0 3 * * *", ["03:00", "3:00", "3am", "3:00 AM", "daily at 03:00", time(3), "0  3 * * ?  # at night"]),
    ("cron", "30 0 * * sat,sun", ["Sat,Sun 12:30am", "30 0 * * Saturday,sundays"]),
    ("cron", "0 23,0,1,2 * * *", ["0 23-2 * * *"]),
    ("cron", "0 12,22,0,2 * * *", ["0 12,22-3/2 * * *"]),
    ("cron", "0 0 * * 6,0", ["0 0 * * sat-sun", "0 0 * * SATURDAY-SUNDAY", "0 0 * * 6-0"]),
    ("cron", "0 0 1 11,12,1 *", ["0 0 1 November-jan *"]),
    ("cron", "@daily", ["Daily", " @DAILY "]),
]


@pytest.mark.parametrize(("option", "clean", "typed"), SAME)
def test_a_typed_value_equals_the_clean_one_in_code_and_in_settings(settings, option, clean, typed):
    task(name="clean", **{option: clean})(lambda: None)
    task(name="set")(lambda: None)
    wanted = options_shown("clean")[option]
    assert wanted != options_shown("set").get(option) or clean == "UTC"
    for number, value in enumerate(typed):
        task(name=f"typed{number}", **{option: value})(lambda: None)
        settings.MAINTENANCE = {"TASKS": {"set": {option: value}}}
        assert options_shown(f"typed{number}")[option] == options_shown("set")[option] == wanted, value


@pytest.mark.parametrize(
    ("option", "value", "advice"),
    [
        ("cooldown", "5M", 'write "5m" for minutes'),
        ("cooldown", "1 month", '"30d"'),
        ("cooldown", "monthly", '"30d"'),
        ("cooldown", "2y", '"730d"'),
        ("cooldown", "1:30", '"1h30m" or "1m30s"'),
        *(("cooldown", text, '"1h30m"') for text in ("1h30", "1,5h", "1m 2d", "-5m", "P1M", "PT", "9" * 5000)),
        ("cooldown", "99999999 weeks", "100 years"),
        ("probability", "3", '0.03 or "3%"'),
        ("probability", "0,5%", '"0.5%"'),
        ("alert_after", "1,000", "plain digits"),
        ("timezone", "tokyo", '"Asia/Tokyo"'),
        ("cron", "saturday", 'cron="0 0 * * sat"'),
        ("cron", "5m", 'at_least_every="5m"'),
        ("cron", "25:00", "Bad hour"),
        ("cron", "0 25-6 * * *", "Bad hour"),
        ("cron", "0 0 3 * * MON", "five fields"),
        ("cron", "CRON_TZ=Asia/Tokyo 0 3 * * *", 'cron="0 3 * * *", timezone="Asia/Tokyo"'),
        ("cron", "@daily /usr/bin/backup", 'write cron="@daily"'),
        ("cron", "0 4 * * * cd /srv && ./manage.py tidy -n 3 >> log 2>&1", 'write cron="0 4 * * *"'),
        ("every", "5m", "at_least_every='5m'"),
        ("disabled", True, "enabled=False"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_ambiguous_value_shows_what_to_write(option, value, advice):
    with pytest.raises(ImproperlyConfigured, match=re.escape(advice)):
        task(name="job", **{option: value})(lambda: None)


def test_a_range_over_midnight_fires_on_both_sides_of_it():
    with travel(datetime(2040, 1, 1, 12, tzinfo=UTC)):
        task(name="job", cron="0 23-1 * * *", timezone="utc")(lambda: 1)
        fired = []
        for hour in range(24):
            with travel(f"{hour}h1m"):
                fired += [(12 + hour) % 24] * ("job" in run_due())
    assert fired == [23, 0, 1]


def test_batch_attributes_expect_and_the_budget_take_text():
    make_items(5)
    declare(max_items="2", retry_delay="5m", resume="yes", options={"expect": Expect(at_most="4")})
    assert command("run", "job", "--budget", "1 min", "--json").json[0]["processed"] == 2
    assert (run_now("job").processed, ending(run_now("job"))) == (2, "failed/expectation")
    assert Expect(at_least="1", max_error_rate="3%", within="1d") == Expect(
        at_least=1, max_error_rate=0.03, within=86400
    )
    assert 'write "5m"' in command("run", "job", "--budget", "5M").err


def test_the_age_of_a_purge_needs_a_unit():
    for bare in (30, "30"):
        with pytest.raises(ImproperlyConfigured, match='"30d"'):
            delete_older_than(Item, "created", bare)
    make_items(2)
    for pk, days in ((1, 31), (2, 29)):
        Item.objects.filter(pk=pk).update(created=timezone.now() - timedelta(days=days))
    delete_older_than(Item, "created", "30d", name="job")
    run_now("job")
    assert [item.pk for item in Item.objects.all()] == [2]


def test_the_run_may_be_a_required_keyword():
    task(name="job")(lambda *, run: len(run.trigger))
    assert run_now("job").processed == len("manual")


def test_a_task_of_django_tasks_shows_how_to_call_or_enqueue_it():
    tasks = pytest.importorskip("django.tasks")
    with pytest.raises(ImproperlyConfigured, match=r"send_digest\.call\(\).*send_digest\.enqueue\(\)"):
        task(cron="@daily")(tasks.task(send_digest))


def test_a_celery_task_runs_in_place_and_a_check_shows_how_to_enqueue_it():
    app = celery.Celery(set_as_current=False)
    task(name="job")(app.task(send_digest, shared=False))
    (warning,) = run_checks(tags=["maintenance"])
    assert (warning.id, "send_digest.delay()" in warning.hint) == ("maintenance.W013", True)
    assert run_now("job").processed == 4
    with pytest.raises(ImproperlyConfigured, match=r"pair\.delay\(\)"):
        task(name="other")(app.task(pair, shared=False))


def pair(one, two):
    pass


def send_digest():
    return 4
