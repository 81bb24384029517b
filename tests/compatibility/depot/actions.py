"""What a test can ask of a process of this site. Arguments and results are JSON."""

import io
import json
import os
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

from django.core import checks
from django.core.management import call_command
from django.db import connection
from django.test import override_settings
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.brokers import get_broker
from django_q.models import Schedule
from django_q.scheduler import scheduler
from django_q.signing import SignedPackage

import maintenance
from depot import data, events, kinds, maintenance_tasks, models
from depot.models import Event, Junk
from maintenance import testing

fill, record, nudge, declare_function = data.fill, events.record, maintenance.nudge, maintenance_tasks.function


@contextmanager
def _given(hours=0, failing=(), fatal=()):
    """That many hours from now, with these values raising an error or ending the process."""
    with mock.patch.dict(events.faults, failing=failing, fatal=fatal):  # noqa: SIM117
        with testing.travel(hours * 3600) if hours else nullcontext():
            yield


def location():
    return maintenance.__file__


def migrate():
    call_command("migrate", run_syncdb=True, verbosity=0)


def run(name, stop_after=None, **given):
    with _given(**given):
        result = testing.run_task(name, interrupt_after=stop_after)
    return f"{result.status} {result.reason} {result.error}".strip()


def declare_rows(name, **options):
    maintenance_tasks.declare(
        name, type("Rows", (maintenance_tasks.Rows,), {"source": name, "model": "Row"}), **options
    )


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
    with _given(**given):
        call_command("maintenance", verb, "--json", *arguments, stdout=printed)
    return json.loads(printed.getvalue())


def recorded(source):
    return list(Event.objects.filter(source=source).order_by("pk").values_list("value", flat=True))


def numbers_in_order(kind):
    model, order_by = kinds.KEYS[kind]
    return list(getattr(models, model).objects.order_by(*order_by).values_list("number", flat=True))


def junk(add=(), clear=False):
    if clear:
        Junk.objects.all().delete()
    Junk.objects.bulk_create(Junk(pk=key, number=key) for key in add)
    return sorted(Junk.objects.values_list("pk", flat=True))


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


def check_ids(settings, gevent=False):
    patched = {"gevent.monkey": SimpleNamespace(is_module_patched=lambda name: True)} if gevent else {}
    with override_settings(**settings), mock.patch.dict(sys.modules, patched):
        return [message.id for message in checks.run_checks(tags=["maintenance"])]
