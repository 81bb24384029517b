import json
import re
from datetime import timedelta
from typing import get_args, get_type_hints

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured

from maintenance import Batch, Expect, Feed, Purge, task
from tests.admin.pages import options_shown
from tests.support import internals
from tests.support.shortcuts import command


def plain():
    return 5


async def waiting():
    pass


def generator():
    yield


class Good(Batch):
    def items(self): ...
    def process(self, item): ...


def test_the_function_stays_callable_and_is_named_after_its_app(database):
    class ExpireHTTPCarts(Good):
        __module__ = "tests.site.shop.maintenance_tasks"

    assert task(probability=0.03, cooldown=timedelta(minutes=1))(plain)() == 5
    assert task(ExpireHTTPCarts) is ExpireHTTPCarts
    assert options_shown("tests.plain").items() >= {"cooldown": "60 s", "atomic": "False"}.items()
    assert options_shown("shop.expire_http_carts")["atomic"] == "True"


def test_the_typed_options_are_the_parsed_ones():
    (typed,) = get_args(get_type_hints(task)["options"])
    assert set(typed.__annotations__) == {"name", *internals.OPTIONS}


@pytest.mark.parametrize(
    ("options", "body", "advice"),
    [
        ({"probability": 3}, plain, "use 0.03"),
        ({"probability": -0.1}, plain, "from 0 to 1"),
        ({"probability": float("nan")}, plain, "from 0 to 1"),
        ({"probability": True}, plain, "from 0 to 1"),
        ({"probabilty": 0.1}, plain, "Did you mean 'probability'"),
        ({"page_size": 5}, Good, "attribute of a Batch"),
        ({"max_items": 5}, Good, "For a ready-made purge, set it in MAINTENANCE"),
        ({"cooldown": "soon"}, plain, "cooldown='soon' must be a length of time"),
        ({"lease": 0}, plain, "longer than 0"),
        ({"at_least_every": float("inf")}, plain, "at_least_every=inf"),
        ({"paths": ["("]}, plain, "regular expressions"),
        ({"paths": [b"/"]}, plain, "regular expressions"),
        ({"paths": []}, plain, "match no request"),
        ({"cron": "61 * * * *"}, plain, "Bad minute"),
        ({"cron": "* * * * * *"}, plain, "five fields"),
        ({"cron": "@reboot"}, plain, "@daily"),
        ({"cron": "0 0 30 2 *"}, plain, "cron="),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, plain, "timezone='Mars/Olympus' is not a time zone"),
        ({"when": True}, plain, "without calling it"),
        ({"throttle": "5m"}, plain, "set cooldown"),
        ({"throttle": 10}, plain, "set cooldown"),
        ({"throttle": False}, plain, "without calling it"),
        ({"when": waiting}, plain, "plain function"),
        ({"expect": 5}, plain, "Expect(at_least=1)"),
        ({"heavy": "maybe"}, plain, "True or False"),
        ({"name": "two words"}, plain, "letters, digits"),
        ({}, lambda: None, "name="),
        ({"atomic": True}, waiting, "Remove atomic=True"),
        ({"lock": False}, Good, "Remove lock=False"),
        ({}, generator, "never run"),
        ({"name": "x"}, lambda one, two: None, "takes nothing"),
        ({}, type("Bare", (), {}), "extend Batch"),
        ({}, type("NoItems", (Batch,), {"process": plain}), "no items()"),
        ({}, type("Both", (Good,), {"process_page": plain}), "exactly one"),
        ({}, type("Neither", (Batch,), {"items": plain}), "exactly one"),
        ({}, type("Odd", (Purge,), {"items": plain, "process": plain}), "A Purge has"),
        ({}, type("NoKey", (Feed,), {"fetch": plain, "process": plain}), "no key()"),
        ({}, type("Async", (Good,), {"process": waiting}), "cannot be async"),
        ({}, type("Tiny", (Good,), {"page_size": 0}), "page_size=0"),
    ],
)
def test_a_wrong_declaration_names_its_place_and_the_fix(database, options, body, advice):
    with pytest.raises(ImproperlyConfigured, match=re.escape(advice)) as caught:
        task(**options)(body)
    assert __file__ in str(caught.value)
    assert [each["name"] for each in command("status", "--json").json] == ["maintenance.watchdog"]


def test_a_positional_probability_shows_the_keyword():
    with pytest.raises(ImproperlyConfigured, match=r"probability=0\.03"):
        task(0.03)


@pytest.mark.parametrize("second", ["job", "JOB"])
def test_a_duplicate_name_names_both_places(second):
    task(name="job")(plain)
    with pytest.raises(ImproperlyConfigured) as caught:
        task(name=second)(waiting)
    assert len(set(re.findall(r"test_declarations\.py:\d+", str(caught.value)))) == 2


def test_a_loop_cannot_silently_replace_a_task():
    with pytest.raises(ImproperlyConfigured, match="Two tasks"):
        for _ in range(2):
            task(name="job")(lambda: None)


@pytest.mark.parametrize(
    "given", [{}, {"within": 60}, {"at_least": -1}, {"max_error_rate": 10}, {"at_least": 5, "at_most": 1}, {"check": 1}]
)
def test_a_wrong_expectation_is_refused(given):
    with pytest.raises(ImproperlyConfigured, match="Expect"):
        Expect(**given)


def setting_errors():
    return [message.msg for message in run_checks(tags=["maintenance"]) if message.is_serious()]


def test_overrides_may_come_from_the_environment(database, settings):
    task(name="job", probability=0.5)(Good)
    given = {
        "probability": "0.03",
        "cooldown": " 60 ",
        "heavy": "True",
        "atomic": "0",
        "timeout": "none",
        "page_size": "10",
        "cluster": "2",
    }
    settings.MAINTENANCE = {"TASKS": {"job": given}}
    read = {"cooldown": "60 s", "atomic": "False", "timeout": "None"}
    assert options_shown("job").items() >= (given | read).items()
    assert setting_errors() == []


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("probability", "300%"),
        ("probability", "3"),
        ("probability", "0,03"),
        ("cooldown", "1M"),
        ("cooldown", ""),
        ("cooldown", "1_000"),
        ("heavy", "maybe"),
        ("alert_after", "1.5"),
        ("lease", "nan"),
    ],
)
def test_an_ambiguous_override_is_refused_by_name_and_changes_nothing(database, settings, option, value):
    task(name="job", probability=0.5)(plain)
    declared = options_shown("job")
    settings.MAINTENANCE = {"TASKS": {"job": {option: value}}}
    (error,) = setting_errors()
    assert f"['job']: {option}={value!r}" in error
    assert options_shown("job") == declared and declared["probability"] == "0.5"


def test_start_up_discovers_tasks_with_no_query_and_no_thread(site):
    site.tasks("task(name='found')(lambda: None)")
    script = (
        "import sys, threading; from django.db import connection;"
        "print('site_tasks' in sys.modules, threading.active_count(), connection.connection)"
    )
    assert site.manage("shell", "-v0", "-c", script).stdout == "True 1 None\n"
    listed = json.loads(site.manage("maintenance", "status", "--json").stdout)
    assert [each["name"] for each in listed] == ["found", "maintenance.watchdog"]
