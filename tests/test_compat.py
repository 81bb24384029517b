"""Each private attribute of Django that the package uses still means what it did."""

import inspect
import io
import math
import os
import subprocess
import sys

import pytest
from django.core.cache import caches
from django.core.handlers.base import BaseHandler
from django.core.management import BaseCommand, call_command
from django.db import OperationalError, connection, connections, transaction
from django.db.models import F, QuerySet
from django.http import HttpResponse
from django.test import TestCase
from django.test.utils import CaptureQueriesContext
from django.utils.log import log_response

from maintenance import compat
from tests.site.shop.models import Item, Part
from tests.support.processes import ROOT

needs_database = pytest.mark.usefixtures("database")


def test_each_function_has_a_test():
    functions = [name for name, each in vars(compat).items() if inspect.getmodule(each) is compat and callable(each)]
    assert [name for name in functions if f"test_{name}" not in globals()] == []


@needs_database
def test_in_test_case():
    with transaction.atomic():
        assert not compat.in_test_case(connection)
    atomics = TestCase._enter_atomics()
    try:
        with transaction.atomic():
            assert compat.in_test_case(connection)
    finally:
        TestCase._rollback_atomics(atomics)


@needs_database
def test_wrap_atomic_views(monkeypatch, client):
    seen = []

    def wrap(view, make_atomic):
        return make_atomic(lambda request: seen.append(connection.in_atomic_block) or view(request))

    monkeypatch.setattr(BaseHandler, "make_view_atomic", BaseHandler.make_view_atomic.__wrapped__)
    compat.wrap_atomic_views(wrap)
    compat.wrap_atomic_views(wrap)
    client.get("/")
    assert seen == []
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    client.get("/")
    assert seen == [True]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_take_pools(database):
    pooled = connection.copy()
    pooled.settings_dict["OPTIONS"]["pool"] = True
    first = pooled.pool
    assert compat.take_pools() == [first]
    assert pooled.pool is not first
    pooled.close_pool()


@pytest.mark.slow
def test_under_test():
    script = """
from django.conf import settings
from maintenance.compat import under_test
seen = [under_test()]
from django.test import utils
settings.configure()
for step in (lambda: None, utils.setup_test_environment, utils.teardown_test_environment):
    step()
    seen.append(under_test())
print(seen)
"""
    env = {key: value for key, value in os.environ.items() if key != "DJANGO_SETTINGS_MODULE"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=env, text=True)
    assert output == "[False, False, True, False]\n"


@needs_database
def test_atomic_depth():
    with transaction.atomic(), transaction.atomic(savepoint=False):
        assert compat.atomic_depth(connection) == 2
    assert compat.atomic_depth(connection) == 0


@needs_database
def test_in_own_transaction():
    seen = [compat.in_own_transaction(connection)]

    class Case(TestCase):
        def runTest(self):  # noqa: N802
            seen.append(compat.in_own_transaction(connection))
            with transaction.atomic():
                seen.append(compat.in_own_transaction(connection))

    Case().debug()
    assert seen == [False, False, True]


@needs_database
def test_roll_back_to():
    with transaction.atomic():
        Item.objects.create(pk=1)
        assert not compat.roll_back_to(connection, 1)
        for key in (2, 3):
            transaction.atomic().__enter__()
            Item.objects.create(pk=key)
        assert compat.roll_back_to(connection, 1)
    assert (connection.in_atomic_block, [item.pk for item in Item.objects.all()]) == (False, [1])


@needs_database
def test_forget_transaction():
    for key in (1, 2):
        transaction.atomic().__enter__()
        Item.objects.create(pk=key)
    connection.close()
    compat.forget_transaction(connection)
    connection.close()
    with transaction.atomic(durable=True):
        Item.objects.create(pk=3)
    connections.close_all()
    assert [item.pk for item in Item.objects.all()] == [3]


@needs_database
def test_callback_count():
    with transaction.atomic():
        transaction.on_commit(list)
        assert compat.callback_count(connection) == 1
    assert compat.callback_count(connection) == 0


@needs_database
def test_take_callbacks():
    called = []
    with transaction.atomic():
        transaction.on_commit(lambda: called.append("left"))
        transaction.on_commit(lambda: called.append("taken"), robust=True)
        (taken,) = compat.take_callbacks(connection, 1)
    assert called == ["left"]
    taken()
    assert called == ["left", "taken"]


def test_execute_wrappers():
    wrapper = object()
    with connection.execute_wrapper(wrapper):
        assert compat.execute_wrappers(connection)[-1] is wrapper
    assert wrapper not in compat.execute_wrappers(connection)


def test_wrapped():
    ours, theirs, before = object(), object(), [*connection.execute_wrappers]
    with compat.wrapped(connection, ours):
        assert connection.execute_wrappers == [*before, ours]
        connection.execute_wrappers.append(theirs)
    assert connection.execute_wrappers.pop() is theirs
    assert connection.execute_wrappers == before


def test_chosen_alias():
    assert [compat.chosen_alias(rows) for rows in (Item.objects.all(), Item.objects.using("other"))] == [None, "other"]


def test_yields_models():
    rows = Item.objects.all()
    kinds = (rows, rows.only("pk"), rows.values(), rows.values_list("pk", flat=True))
    assert [compat.yields_models(kind) for kind in kinds] == [True, True, False, False]


def test_fetches_plainly():
    class Named(QuerySet):
        pass

    class OwnWay(QuerySet):
        def _fetch_all(self):
            super()._fetch_all()

    kinds = (Item.objects.all(), Named(Item), OwnWay(Item), Item.objects.values())
    assert [compat.fetches_plainly(kind) for kind in kinds] == [True, True, False, False]


@needs_database
def test_fetch_compiled():
    parts = [Part.objects.create(item=Item.objects.create(label=label)) for label in "ab"]
    rows = Part.objects.select_related("item").prefetch_related("item__part_set").annotate(same=F("item_id"))
    compiler = rows.filter(pk=0).query.get_compiler("default")
    sql, _ = compiler.as_sql()
    for part in parts:
        [found] = compat.fetch_compiled(rows, compiler, sql, [part.pk])
        with CaptureQueriesContext(connection) as queries:
            assert (found, found.same, found.item.label) == (part, part.item_id, part.item.label)
            assert list(found.item.part_set.all()) == [part]
        assert len(queries) == 0


@pytest.mark.parametrize("redis", ["builtin"], indirect=True)
def test_redis_client(redis):
    assert compat.redis_client(caches["default"], "key").lock("key", timeout=5).acquire(blocking=False)
    assert redis.connect().exists("key")


def test_skip_error_log(caplog):
    skipped = HttpResponse(status=503)
    compat.skip_error_log(skipped)
    log_response("skipped", response=skipped)
    log_response("logged", response=HttpResponse(status=503))
    assert caplog.messages == ["logged"]


def test_from_command_line():
    seen = []

    class Command(BaseCommand):
        requires_system_checks = ()

        def handle(self, **options):
            seen.append(compat.from_command_line(self))

    call_command(Command())
    Command().run_from_argv(["manage.py", "command"])
    assert seen == [False, True]


def test_raw_stream():
    stream = io.StringIO()
    assert compat.raw_stream(BaseCommand(stdout=stream).stdout) is stream


@needs_database
def test_seconds_obsolete(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 600)
    connection.close()
    connection.ensure_connection()
    assert -600 <= compat.seconds_obsolete(connection) < 0
    with pytest.raises(OperationalError):
        connection.cursor().execute("SELECT * FROM no_such_table")
    assert compat.seconds_obsolete(connection) == math.inf


def test_callback_ids(database):
    def kept(): ...

    with transaction.atomic():
        transaction.on_commit(kept)
        with transaction.atomic():
            transaction.on_commit(print)
            transaction.set_rollback(True)
        assert compat.callback_ids(connection) == {id(kept)}


def test_savepoints(database):
    with transaction.atomic(), transaction.atomic(savepoint=False):
        assert compat.savepoints(connection) == []
        with transaction.atomic():
            assert len(compat.savepoints(connection)) == 1


def test_write_alias(settings):
    class Replicated:
        def db_for_read(self, model, **hints):
            return "other"

    settings.DATABASE_ROUTERS = [Replicated()]
    assert (Item.objects.all().db, compat.write_alias(Item.objects.all())) == ("other", "default")
