"""Short ways to do what most tests do."""

import io
import json
from contextlib import contextmanager
from typing import NamedTuple

from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from maintenance.models import Alert, Run
from tests.site.shop.models import Item
from tests.support import internals, tables
from tests.support.clock import later


class Said(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments, out=None):
    out, err, code = out or io.StringIO(), io.StringIO(), 0
    try:
        call_command("maintenance", *arguments, stdout=out, stderr=err)
    except CommandError as error:
        code = error.returncode
        err.write(str(error))
    return Said(code, out.getvalue(), err.getvalue())


def status(name):
    return command("status", name, "--json").json[0]


trigger = internals.trigger


def fail():
    raise ValueError("boom")


def ending(result):
    return f"{result.status}/{result.reason}"


def endings(name):
    return [ending(run) for run in tables.rows(Run).filter(task=name).order_by("id")]


def make_items(count, bad=()):
    Item.objects.bulk_create(Item(pk=number, bad=number in bad) for number in range(1, count + 1))


@contextmanager
def statements():
    """The SQL of this thread, listed once the block ends."""
    seen = []
    with CaptureQueriesContext(connection) as captured:
        yield seen
    seen += [query["sql"] for query in captured.captured_queries]


def alerts():
    return list(Alert.objects.order_by("id").values_list("task", "kind"))


def watch():
    """One run of the watchdog, as traffic would start it."""
    result = trigger("maintenance.watchdog", won=True)
    assert result.status in ("idle", "succeeded"), result
    return result


def live_through(seconds, step=60, *names):
    """Time passes on a busy site: at each step the named tasks win, and the watchdog runs."""
    for _ in range(seconds // step):
        later(step)
        for name in names:
            trigger(name, won=True)
        watch()


def someone_waits():
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT COUNT(*) FROM pg_locks WHERE NOT granted")
        else:
            cursor.execute("SHOW STATUS LIKE 'Innodb_row_lock_current_waits'")
        return int(cursor.fetchone()[-1])
