"""On SQLite with Django's default options, a task's write fails no visitor, and no visitor's update is lost."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from asgiref.sync import async_to_sync
from django.contrib import messages
from django.contrib.auth.models import User
from django.db import DatabaseError, OperationalError, connection, connections, transaction
from django.http import HttpResponse
from django.test import AsyncClient, Client, TestCase
from django.urls import clear_url_caches, path

from maintenance import run_now, task
from maintenance.store import database, vendors
from tests.conftest import point
from tests.site.shop.models import Item
from tests.support.holding import declare_held, hold
from tests.support.shortcuts import ending, endings

urlpatterns = []
journals = pytest.mark.parametrize("journal", ["DELETE", "WAL"])


@pytest.fixture
def journal():
    return "DELETE"


@pytest.fixture
def use(other_database, journal, tmp_path, settings):
    """Points an alias at a new file that has Django's default options and two items."""
    settings.ROOT_URLCONF, settings.MAINTENANCE = __name__, {"MODE": "off"}
    before = {alias: connections[alias].settings_dict for alias in connections}
    Item.objects.bulk_create([Item(pk=1, rank=0), Item(pk=2, rank=0)])
    for alias in before:
        with closing(sqlite3.connect(tmp_path / alias)) as copy:
            connection.connection.backup(copy)
            copy.execute(f"PRAGMA journal_mode={journal}")

    def use(alias="default", **given):
        point(alias, {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / alias), **given})

    yield use
    for alias, config in before.items():
        point(alias, config)


def serve(view):
    urlpatterns[:] = [path("", view)]
    clear_url_caches()


def another_connection(alias="default"):
    name = connections[alias].settings_dict["NAME"]
    return closing(sqlite3.connect(name, timeout=20, isolation_level=None, check_same_thread=False))


def is_locked():
    with another_connection() as other:
        other.execute("PRAGMA busy_timeout = 0")
        with suppress(sqlite3.OperationalError):
            other.execute("BEGIN IMMEDIATE")
            return False
    return True


def beside_a_write(visit, sql="UPDATE shop_item SET rank = rank + 10 WHERE id = 1", alias="default"):
    """Visit while a task has written. The task commits only when the visitor has begun to wait for the lock."""
    waiting = threading.Event()

    def commit():
        waiting.wait(20)
        task.execute("COMMIT")

    connections[alias].ensure_connection()
    connections[alias].connection.set_trace_callback(lambda sql: sql == "BEGIN IMMEDIATE" and waiting.set())
    with another_connection(alias) as task, ThreadPoolExecutor() as threads:
        task.execute("BEGIN IMMEDIATE")
        task.execute(sql)
        committed = threads.submit(commit)
        try:
            return visit()
        finally:
            waiting.set()
            committed.result()


def add_one(alias="default"):
    item = Item.objects.using(alias).get(pk=1)
    item.rank += 1
    item.save()


def add_one_nested():
    with transaction.atomic(), transaction.atomic():
        add_one()


def add_one_after_get_or_create():
    item = Item.objects.get(pk=1)
    Item.objects.get_or_create(pk=3)
    Item.objects.filter(pk=1).update(rank=item.rank + 1)


def add_one_and_hide_errors():
    with suppress(DatabaseError):
        add_one()


WRITES = [add_one, add_one_nested, add_one_after_get_or_create, add_one_and_hide_errors]


def rank(alias="default"):
    return Item.objects.using(alias).get(pk=1).rank


@journals
@pytest.mark.parametrize("write", WRITES)
def test_a_transaction_that_reads_and_then_writes_waits_its_turn(use, journal, write):
    use()
    beside_a_write(transaction.atomic(write))
    assert rank() == 11
    assert connection.connection.execute("PRAGMA journal_mode").fetchone() == (journal.lower(),)


@journals
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(("method", "row", "calls"), [("post", 1, 1), ("get", 2, 1), ("get", 1, 2)])
@pytest.mark.parametrize("asgi", [False, True])
def test_an_atomic_request_loses_no_update_and_only_an_outdated_get_is_repeated(use, write, method, row, calls, asgi):
    use(ATOMIC_REQUESTS=True)
    started = []

    def view(request):
        started.append(1)
        write()
        return HttpResponse()

    async def send():
        return await getattr(AsyncClient(), method)("/")

    serve(view)
    visit = async_to_sync(send) if asgi else lambda: getattr(Client(), method)("/")
    response = beside_a_write(visit, f"UPDATE shop_item SET rank = rank + 10 WHERE id = {row}")
    assert (response.status_code, rank(), len(started)) == (200, 11 if row == 1 else 1, calls)


def test_a_repeated_view_starts_with_the_user_session_and_messages_that_it_first_had(use):
    use(ATOMIC_REQUESTS=True)
    client = Client()
    client.force_login(User.objects.create(username="ann"))

    def view(request):
        request.session["visits"] = request.session.get("visits", 0) + 1
        messages.info(request, "Welcome")
        request.user.first_name += "visitor"
        request.user.save()
        return HttpResponse(f"{request.session['visits']} {len(messages.get_messages(request))}")

    serve(view)
    response = beside_a_write(lambda: client.get("/"), "UPDATE auth_user SET first_name = 'task,'")
    assert (response.content, User.objects.get().first_name) == (b"1 1", "task,visitor")


@journals
def test_requests_that_only_read_overlap_each_other_and_a_task(use):
    use(ATOMIC_REQUESTS=True)
    together = threading.Barrier(8, timeout=10)

    def view(request):
        with transaction.atomic():
            Item.objects.get_or_create(pk=1)
            together.wait()
        return HttpResponse()

    def visit(_):
        with closing(connections["default"]):
            return Client().get("/").status_code

    serve(view)
    with another_connection() as task, ThreadPoolExecutor(8) as threads:
        task.execute("BEGIN IMMEDIATE")
        assert list(threads.map(visit, range(8))) == [200] * 8


@pytest.mark.slow
def test_a_live_run_keeps_its_lock_while_another_process_keeps_readers_out(use, site):
    use()
    declare_held(site, lease=4)
    holder = hold(site)
    with another_connection() as other:
        other.execute("BEGIN EXCLUSIVE")
        time.sleep(7)
    site.journal.write("release", 2)
    assert ending(run_now("job")) == "skipped/locked"
    site.journal.write("release", 1)
    assert (holder.result(), endings("job")) == ("succeeded/finished", ["succeeded/finished"])


def test_a_savepoint_still_rolls_back_after_the_wait(use):
    use(ATOMIC_REQUESTS=True)

    def view(request):
        with suppress(ZeroDivisionError), transaction.atomic():
            add_one()
            raise ZeroDivisionError
        add_one()
        return HttpResponse()

    serve(view)
    beside_a_write(lambda: Client().get("/"), "DELETE FROM shop_item WHERE id = 2")
    assert rank() == 1


@pytest.mark.parametrize("method", ["get", "post"])
def test_a_second_database_is_covered_and_the_first_is_written_once(use, method):
    use(ATOMIC_REQUESTS=True)
    use("other", ATOMIC_REQUESTS=True)
    serve(lambda request: add_one() or add_one("other") or HttpResponse())
    beside_a_write(lambda: getattr(Client(), method)("/"), alias="other")
    assert (rank(), rank("other")) == (1, 11)


@pytest.mark.parametrize("journal", ["WAL"])
def test_a_second_alias_for_the_same_file_does_not_lock_out_the_first(use):
    use(ATOMIC_REQUESTS=True, OPTIONS={"timeout": 1})
    use("other", ATOMIC_REQUESTS=True, NAME=connection.settings_dict["NAME"])
    serve(lambda request: HttpResponse(rank("other"), add_one()))
    assert (Client().post("/").status_code, rank()) == (200, 1)


@pytest.mark.parametrize("how", ["mode=ro", "immutable=1", "query_only"])
def test_a_read_only_database_can_be_read_in_a_transaction(use, tmp_path, how):
    if how == "query_only":
        use(OPTIONS={"init_command": "PRAGMA query_only=ON"})
    else:
        use(NAME=f"file:{tmp_path / 'default'}?{how}")
    with transaction.atomic():
        assert rank() == 0
        assert connection.connection.in_transaction


def test_a_transaction_that_cannot_get_the_lock_may_still_read(use):
    use(OPTIONS={"timeout": 0.01})
    with another_connection() as task:
        task.execute("BEGIN IMMEDIATE")
        assert transaction.atomic(rank)() == 0
        with pytest.raises(OperationalError, match="locked"):
            transaction.atomic(add_one)()


@pytest.mark.parametrize(("mode", "at_begin", "after_read"), [(None, 0, 1), ("DEFERRED", 0, 0), ("IMMEDIATE", 1, 1)])
def test_a_site_keeps_its_transaction_mode(use, mode, at_begin, after_read):
    use(OPTIONS={"transaction_mode": mode})
    with transaction.atomic():
        assert is_locked() == at_begin
        rank()
        assert is_locked() == after_read
    with vendors.of("default").atomic():
        assert is_locked()


@pytest.mark.parametrize(
    ("options", "wait"), [({}, 20_000), ({"timeout": 5}, 5000), ({"init_command": "PRAGMA busy_timeout=70"}, 70)]
)
def test_a_visitor_outwaits_a_slow_task_unless_the_site_chose_a_timeout(use, options, wait):
    use(OPTIONS=options)
    with connection.cursor() as cursor:
        assert cursor.execute("PRAGMA busy_timeout").fetchone() == (wait,)


@journals
def test_a_slow_loop_over_an_iterator_keeps_nobody_from_committing(use, journal):
    use()
    Item.objects.bulk_create(Item(pk=number) for number in range(3, 10))
    with database.short_reads(), another_connection() as visitor:
        visitor.execute("PRAGMA busy_timeout = 0")
        for item in Item.objects.iterator(chunk_size=1):
            visitor.execute("UPDATE shop_item SET rank = 7 WHERE id = ?", [item.pk])
        assert connection.features.can_use_chunked_reads == (journal == "WAL")
    assert connection.features.can_use_chunked_reads
    assert Item.objects.filter(rank=7).count() == 9


def test_a_sites_own_tests_see_no_lock_and_no_extra_query(use):
    use(ATOMIC_REQUESTS=True)
    serve(lambda request: HttpResponse(rank()))
    atomics = TestCase._enter_atomics()
    try:
        with TestCase().assertNumQueries(3):  # The savepoint, the read and the release.
            Client().post("/")
        assert not is_locked()
        add_one()
    finally:
        TestCase._rollback_atomics(atomics)
    assert rank() == 0


@pytest.mark.parametrize(
    ("options", "warned"),
    [
        ({}, False),
        ({"init_command": "PRAGMA journal_mode=WAL"}, False),
        ({"transaction_mode": "IMMEDIATE"}, False),
        ({"transaction_mode": "deferred"}, True),
        ({"timeout": 0}, True),
    ],
)
def test_only_a_choice_that_fails_visitors_is_warned_about(use, options, warned):
    use(OPTIONS=options)
    assert bool(vendors.of("default").settings_warning()) == warned


def test_a_task_that_loops_over_an_iterator_keeps_nobody_from_committing(use):
    use()
    Item.objects.bulk_create(Item(pk=number) for number in range(3, 10))

    @task(name="job")
    def job():
        with another_connection() as visitor:
            visitor.execute("PRAGMA busy_timeout = 0")
            for item in Item.objects.iterator(chunk_size=1):
                visitor.execute("UPDATE shop_item SET rank = 7 WHERE id = ?", [item.pk])

    assert (run_now("job").error, Item.objects.filter(rank=7).count()) == ("", 9)
