"""What a program written against the release imports, passes and reads. Add to these lists; never take away."""

import inspect
import re
from datetime import datetime, timedelta
from importlib import import_module
from pkgutil import resolve_name

import pytest
from django.dispatch import Signal

from maintenance import Batch, Expect, Feed, Purge, Reason, Result, RunContext, Status, run_now, signals, task

EXPORTS = {
    "maintenance": "Batch Expect Feed Purge Reason Result RetryLater RunContext Status StopBatch UnknownTask nudge "
    "run_now task",
    "maintenance.testing": "collect_alerts dice run_due run_task travel",
    "maintenance.contrib": "clear_sessions delete_older_than run_command",
    "maintenance.signals": "alert_raised run_finished run_started",
    "maintenance.channels": "log mail webhook",
    "maintenance.middleware": "MaintenanceMiddleware",
    "maintenance.urls": "app_name urlpatterns",
    "maintenance.admin": "register",
    "maintenance.apps": "MaintenanceConfig",
    "maintenance.triggers.cluster": "sweep work",
}
# Each as it was released.
SIGNATURES = {
    "run_now": lambda name: ...,
    "nudge": lambda name, *, using=None: ...,
    "Expect": lambda *, at_least=None, at_most=None, max_error_rate=None, check=None, within=None: ...,
    "Result": lambda status, reason, processed=0, items_failed=0, error="": ...,
    "Batch.items": lambda self, /: ...,
    "Batch.process": lambda self, item, /: ...,
    "Batch.process_page": lambda self, items, /: ...,
    "Batch.on_quarantine": lambda self, item, error, /: ...,
    "Batch.around_run": lambda self, /: ...,
    "Batch.on_pass_end": lambda self, /: ...,
    "Feed.fetch": lambda self, after, /: ...,
    "Feed.key": lambda self, item, /: ...,
    "Purge.process_page": lambda self, items, /: ...,
    "RunContext.check_in": lambda self, /: ...,
    "RunContext.report": lambda self, /, processed=0, failed=0, **counters: ...,
    "RunContext.observe": lambda self, /, key, state: ...,
    "RunContext.notify": lambda self, /, key, text: ...,
    "RunContext.output": lambda self, /, path, mode="w": ...,
    "testing.run_task": lambda name, *, interrupt_after=None: ...,
    "testing.run_due": lambda: ...,
    "testing.travel": lambda by: ...,
    "testing.dice": lambda *, win: ...,
    "testing.collect_alerts": lambda: ...,
    "contrib.clear_sessions": lambda **options: ...,
    "contrib.delete_older_than": lambda model, field, age, *, where=None, **options: ...,
    "contrib.run_command": lambda command, *arguments, **options: ...,
    "channels.log": lambda *alerts: ...,
    "channels.mail": lambda *alerts: ...,
    "channels.webhook": lambda *alerts: ...,
    "middleware.MaintenanceMiddleware": lambda get_response: ...,
    "admin.register": lambda site: ...,
    "triggers.cluster.sweep": lambda cluster, /: ...,
    "triggers.cluster.work": lambda name, /: ...,
}
OPTIONS = {
    "probability": 0.5,
    "paths": ["^/shop/", re.compile("^/forum/")],
    "cooldown": 60,
    "at_least_every": timedelta(hours=1),
    "cron": "0 3 * * *",
    "timezone": "Europe/Paris",
    "heavy": True,
    "cluster": "reports",
    "when": lambda: True,
    "budget": 5,
    "lease": 60,
    "timeout": None,
    "lock": False,
    "atomic": True,
    "expect": Expect(at_least=1),
    "alert_after": 2,
}
BATCH_DEFAULTS = {
    "order_by": None,
    "page_size": 500,
    "resume": True,
    "max_items": None,
    "max_consecutive_errors": 10,
    "max_attempts": 5,
    "retry_delay": timedelta(minutes=1),
    "quarantine_after": None,
}
VALUES = {
    Status: "succeeded idle partial failed skipped",
    Reason: "finished drained nothing_to_do condition budget max_items stopped paused shutdown exception "
    "too_many_errors retry_later expectation timeout lock_lost abandoned locked not_due",
}


@pytest.mark.parametrize("path", EXPORTS)
def test_a_module_keeps_its_names(path):
    module, names = import_module(path), EXPORTS[path].split()
    assert [name for name in names if not hasattr(module, name)] == []
    assert set(names) <= set(getattr(module, "__all__", names))


@pytest.mark.parametrize("path", SIGNATURES)
def test_a_callable_takes_its_released_arguments(path):
    today = inspect.signature(resolve_name(f"maintenance.{path}"))
    released = inspect.signature(SIGNATURES[path]).parameters.values()

    today.bind(
        *(None for each in released if each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty),
        **{each.name: None for each in released if each.kind is each.KEYWORD_ONLY and each.default is each.empty},
    )
    for position, old in enumerate(released):
        if old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD):
            assert old.kind in [each.kind for each in today.parameters.values()]
            continue
        if old.kind is not old.KEYWORD_ONLY:
            new = list(today.parameters.values())[position]
            assert new.kind <= new.POSITIONAL_OR_KEYWORD
        if old.kind is old.POSITIONAL_OR_KEYWORD:
            assert (new.name, new.kind) == (old.name, old.kind)
        if old.kind is old.KEYWORD_ONLY:
            new = today.parameters[old.name]
            assert new.kind is not new.POSITIONAL_ONLY
        if old.default is not old.empty:
            assert new.default == old.default


@pytest.mark.parametrize("option", OPTIONS)
def test_task_takes_each_option_and_returns_the_function(option):
    def job():
        pass

    # These two need a trigger to qualify.
    trigger = {"paths": {"probability": 0.5}, "timezone": {"cron": "@daily"}}.get(option, {})
    assert task(name="surface.job", **trigger, **{option: OPTIONS[option]})(job) is job


def test_a_bare_decorator_names_a_task_after_its_module_and_class(database):
    @task
    class ReadNothing(Feed):
        def fetch(self, after):
            assert isinstance(self.run, RunContext)
            return []

        def key(self, item):
            return item

        def process(self, item):
            pass

    assert run_now("tests.read_nothing") == Result(Status.IDLE, Reason.NOTHING_TO_DO)


@pytest.mark.parametrize("base", [Batch, Feed, Purge])
def test_a_batch_keeps_its_attributes_and_their_defaults(base):
    assert issubclass(base, Batch)
    assert {name: getattr(base, name) for name in BATCH_DEFAULTS} == BATCH_DEFAULTS


@pytest.mark.parametrize("enum", VALUES)
def test_an_ending_keeps_its_name_and_equals_its_text(enum):
    values = VALUES[enum].split()
    assert [enum[value.upper()] for value in values] == values


def test_a_run_says_why_it_runs_and_when_it_last_succeeded(database):
    seen = []

    @task(name="surface.job")
    def job(run):
        seen.append((run.trigger, run.scheduled_for, run.last_success))

    run_now("surface.job")
    run_now("surface.job")
    assert seen[0] == ("manual", None, None)
    assert isinstance(seen[1][2], datetime)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("run_started", "sender name trigger"),
        ("run_finished", "sender name trigger result duration exception"),
        ("alert_raised", "sender alert"),
    ],
)
def test_a_signal_keeps_its_arguments(database, name, arguments):
    signal, sent = getattr(signals, name), {}
    assert isinstance(signal, Signal)

    def receiver(**given):
        sent.update(given)

    @task(name="surface.job")
    def job(run):
        run.notify("key", "Hello")

    signal.connect(receiver)
    try:
        run_now("surface.job")
    finally:
        signal.disconnect(receiver)
    assert set(arguments.split()) <= set(sent)
    if alert := sent.get("alert"):
        assert (alert.task, alert.kind, alert.text) == ("surface.job", "notice", "Hello")
    else:
        assert sent["sender"] is job
