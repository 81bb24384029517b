"""Text that is huge, nested, or beyond the database's character set."""

import asyncio
import tracemalloc

import pytest
from django.core.management import call_command

from maintenance import run_now, task
from maintenance.models import Alert, FailedItem, Run
from tests.conftest import point
from tests.support import tables
from tests.support.batches import count_once, declare, done
from tests.support.shortcuts import make_items, watch

pytestmark = pytest.mark.usefixtures("database")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("database", "charset", "stored"),
    [
        ("mariadb", "utf8mb4", "é ж 😀"),
        ("mariadb", "utf8mb3", r"é ж \U0001f600"),
        ("mariadb", "latin1", r"é \u0436 \U0001f600"),
        ("postgresql", "LATIN1", r"é \u0436 \U0001f600"),
    ],
    indirect=["database"],
)
def test_what_the_database_cannot_hold_is_escaped(database, databases, charset, stored):
    server, name, words = databases.servers[database], f"in_{charset.lower()}", "é ж 😀"
    config = server.create_database(f"beside_{name}")
    clause = f"CHARACTER SET {charset}" if database == "mariadb" else f"ENCODING {charset} TEMPLATE template0"
    with server.connect() as connection:
        connection.cursor().execute(f"CREATE DATABASE {name} {clause}")
    point("default", {**config, "NAME": name})
    call_command("migrate", run_syncdb=True, verbosity=0)

    def handle(batch, item):
        if item.bad:
            raise ValueError(words)
        count_once(batch, item)

    @task(name="function", alert_after=1)
    def function(run):
        run.report(**{words: 1})
        raise ValueError(words)

    make_items(3, bad=[1])
    declare(handle)
    task(name="news")(lambda run: run.notify(words, words))
    assert [run_now(name).status for name in ("job", "function", "news")] == ["succeeded", "failed", "succeeded"]
    watch()
    run = Run.objects.get(task="function")
    assert run.error == tables.state("function").last_error == FailedItem.objects.get().error == f"ValueError: {stored}"
    assert (done(), run.counters) == ({1: 0, 2: 1, 3: 1}, {stored: 1})
    assert [stored in alert.text for alert in Alert.objects.all()] == [True, True]


def test_a_huge_message_is_cut_before_it_is_escaped(settings):
    settings.MAINTENANCE = {"PROBE_TOKEN": "s3cret" * 20}
    message = "start" + "\0\n" * 5_000_000 + "s3cret" * 20_000 + "end"

    @task(name="job")
    def raises_here():
        raise ValueError(message)

    tracemalloc.start()
    try:
        run_now("job")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    run = Run.objects.get()
    assert peak < 3 * len(message) and len(run.error) <= 1000 and len(run.traceback) <= 8000
    assert run.error.startswith("ValueError: start") and "raises_here" in run.traceback


def test_the_error_inside_a_task_group_is_in_the_one_line():
    async def inner():
        raise KeyError("supplier")

    async def group(work):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(work)

    task(name="job")(lambda: asyncio.run(group(group(inner()))))
    assert run_now("job").error.endswith("(1 sub-exception): KeyError: 'supplier'")
