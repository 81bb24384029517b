"""What a test can ask of a process of this site. Arguments and results are JSON."""

import io
import json
import os
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connection, migrations
from django.db.migrations.state import ProjectState
from django.db.models import F
from django.test import Client, override_settings
from django.utils import timezone, translation
from django.utils.module_loading import import_string
from django_q.brokers import get_broker
from django_q.models import Schedule
from django_q.scheduler import scheduler
from django_q.signing import SignedPackage

import maintenance
from depot import data, events, kinds, maintenance_tasks, models
from depot.models import Junk
from maintenance import testing

fill, record, recorded, nudge = data.fill, events.record, events.recorded, maintenance.nudge


@contextmanager
def _given(hours=0, at=None, failing=(), fatal=(), channels=None, language=None):
    """That many hours from now, or at that timestamp, with these values raising an error or ending the process."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(events.faults, failing=failing, fatal=fatal))
        if ahead := at - time.time() if at else hours * 3600:
            # Release 0.1 takes only a number of seconds, and later releases go back only to a datetime.
            stack.enter_context(testing.travel(ahead if ahead > 0 else datetime.fromtimestamp(at, UTC)))
        if channels:
            paths = [f"depot.channels.{name}" for name in channels]
            stack.enter_context(override_settings(MAINTENANCE={**settings.MAINTENANCE, "ALERT_CHANNELS": paths}))
        if language:
            stack.enter_context(translation.override(language))
        yield


def location():
    return maintenance.__file__


def migrate():
    call_command("migrate", run_syncdb=True, verbosity=0)


def run(name, stop_after=None, job=None, **given):
    """`job` holds the `subject` or the `params` of one job."""
    with _given(**given):
        result = testing.run_task(name, interrupt_after=stop_after, **job or {})
    return f"{result.status} {result.reason} {result.error}".strip()


def declare_rows(name, **options):
    """The task is declared in this process only, so its code is gone after an upgrade."""
    maintenance_tasks.batch(name, maintenance_tasks.Rows, options)


def die_in_run(name, at):
    connection.close()
    if not (child := os.fork()):
        try:
            run(name, fatal=[at])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0, "the run did not reach the item"


def command(verb, *arguments, **given):
    printed = io.StringIO()
    with _given(**given), suppress(SystemExit):  # the JSON says more than the exit code does
        try:
            call_command("maintenance", verb, "--json", *arguments, stdout=printed)
        except CommandError:
            if not printed.getvalue():
                raise
    return json.loads(printed.getvalue())


def status(name, **given):
    return command("status", name, **given)[0]


def _probe(path, given):
    with _given(**given):
        return Client().get(path, headers={"Authorization": "Bearer token"})


def site_problems(**given):
    return _probe("/health/", given).json()["site"]


def metrics(**given):
    lines = _probe("/metrics/", given).content.decode().split("\n")
    samples = [line.removeprefix("maintenance_").rpartition(" ") for line in lines if line and line[0] != "#"]
    return {name: float(value) for name, _, value in samples}


def passes_gate(name):
    """Whether a migration that starts with RequireFinished can be applied."""
    migration = migrations.Migration("gate", "depot")
    migration.operations = [import_string("maintenance.migration.RequireFinished")(name, unless_empty="depot.Row")]
    try:
        with connection.schema_editor() as editor:
            migration.apply(ProjectState.from_apps(apps), editor)
    except CommandError:
        return False
    return True


def numbers_in_order(kind):
    model, order_by = kinds.KEYS[kind]
    return list(getattr(models, model).objects.order_by(*order_by).values_list("number", flat=True))


def junk(add=(), clear=False):
    if clear:
        Junk.objects.all().delete()
    Junk.objects.bulk_create(Junk(pk=key, number=key) for key in add)
    return sorted(Junk.objects.values_list("pk", flat=True))


def declare_purge(name, subjects=0, **attributes):
    """With `subjects`, each of that many jobs purges its own share of the junk."""

    def items(self):
        rows = Junk.objects.alias(job=F("number") % (subjects or 1))
        return rows.filter(job=self.run.subject) if subjects else rows

    options = {"for_each": lambda: range(subjects)} if subjects else {}
    maintenance_tasks.batch(name, maintenance.Purge, options, items=items, **attributes)


def prune(keep):
    with override_settings(MAINTENANCE={**settings.MAINTENANCE, "KEEP_RUNS": keep}):
        testing.run_task("maintenance.watchdog")


def schedules():
    return list(Schedule.objects.order_by("pk").values("pk", "name", "func", "args", "cluster"))


def queue_sweep():
    """Have django-q2's scheduler find the Schedule rows due."""
    Schedule.objects.update(next_run=timezone.now())
    scheduler(get_broker())


def work_queue():
    """Call what each message names, as a worker would, until none is left. Returns the calls."""
    broker, calls = get_broker(), []
    while broker.queue_size():
        for receipt, payload in broker.dequeue() or ():
            message = SignedPackage.loads(payload)
            import_string(message["func"])(*message["args"], **message["kwargs"])
            broker.acknowledge(receipt)
            calls.append([message["func"], *message["args"]])
    return calls


def check_ids(changes, gevent=False):
    patched = {"gevent.monkey": SimpleNamespace(is_module_patched=lambda name: True)} if gevent else {}
    with override_settings(**changes), mock.patch.dict(sys.modules, patched):
        return [message.id for message in checks.run_checks(tags=["maintenance"])]
