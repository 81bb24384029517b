"""Fixtures for real databases and Redis.

A test that uses `database` runs on SQLite. Mark it with `on_all_databases` or `on_two_databases` for more.
"""

import os
import threading
from contextlib import ExitStack, suppress

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.transaction import atomic
from django.db.utils import ConnectionHandler

from tests.support import clock, internals, servers
from tests.support.processes import Site

STARTS_PROCESSES = {"site", "redis_server", "chromium", "forum", "shop"}


def pytest_addoption(parser):
    parser.addoption("--mysql", action="store_true", help="run only the tests on MariaDB, with MySQL in its place")


@pytest.hookimpl(tryfirst=True)  # before -m reads the marks
def pytest_collection_modifyitems(config, items):
    """A test is slow if it starts a real process: a server, a browser or a copy of the site."""
    if config.getoption("mysql"):
        items[:] = [item for item in items if _database_of(item) == "mariadb"]
        return
    for item in items:
        if _database_of(item) != "sqlite" or STARTS_PROCESSES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def _database_of(item):
    return item.callspec.params.get("database", "sqlite") if hasattr(item, "callspec") else "sqlite"


def skip_or_fail(missing):
    """CI must not pass by leaving a service out."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))


def point(alias, config):
    connections[alias].close()
    connections.settings[alias] = ConnectionHandler({"default": dict(config)}).settings["default"]
    with suppress(AttributeError):
        del connections[alias]


def sqlite(path):
    options = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF",
    }
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "OPTIONS": options}


class Databases:
    """Starts and migrates each kind of database the first time that a test asks for it."""

    def __init__(self, stack, folder, mysql=False):
        self._stack, self._folder = stack, folder
        self._kinds = {"postgresql": servers.PostgreSQL, "mariadb": servers.MySQL if mysql else servers.MariaDB}
        self._configs = {}
        self.servers = {}

    def use(self, kind, alias="default"):
        new = (kind, alias) not in self._configs
        if new and kind == "sqlite":
            self._configs[kind, alias] = sqlite(self._folder / f"{alias}.sqlite3")
        elif new:
            try:
                self.servers[kind] = self._stack.enter_context(self._kinds[kind]())
            except servers.Missing as missing:
                skip_or_fail(missing)
            self._configs[kind, alias] = self.servers[kind].create_database("site")
        point(alias, self._configs[kind, alias])
        if new:
            call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
        self._empty(connections[alias])

    def _empty(self, connection):
        tables = set(connection.introspection.table_names())
        kept = ("auth_permission", "django_content_type")
        with (
            connection.constraint_checks_disabled(),
            atomic(connection.alias),
            connection.cursor() as cursor,
        ):
            for model in apps.get_models(include_auto_created=True):
                if (table := model._meta.db_table) in tables and table not in kept and not model._meta.proxy:
                    cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")


@pytest.fixture(scope="session")
def databases(pytestconfig, tmp_path_factory, django_test_environment):
    with ExitStack() as stack:
        yield Databases(stack, tmp_path_factory.mktemp("databases"), pytestconfig.getoption("mysql"))


@pytest.fixture
def database(request, databases, django_db_blocker):
    """An empty, migrated default database that other threads and processes can reach. Gives its kind."""
    kind = getattr(request, "param", "sqlite")
    with django_db_blocker.unblock():
        databases.use(kind)
        yield kind
        internals.dismiss_background_threads()
        servers.wait_for(lambda: not internals.background_threads(), what="the pool to end")
        connections.close_all()


@pytest.fixture
def other_database(database, databases):
    databases.use("sqlite", "other")
    settings = connections.settings["other"]
    yield
    point("other", settings)  # A test may have broken it, and the system checks of later tests connect to it.


@pytest.fixture
def redis_server():
    with ExitStack() as stack:
        try:
            yield stack.enter_context(servers.Redis())
        except servers.Missing as missing:
            skip_or_fail(missing)


@pytest.fixture
def redis(request, redis_server, settings):
    """A Redis of the test's own, as the default cache. The parameter picks the backend, or "none"."""
    backends = {
        "django-redis": "django_redis.cache.RedisCache",
        "builtin": "django.core.cache.backends.redis.RedisCache",
    }
    if backend := backends.get(getattr(request, "param", "django-redis")):
        settings.CACHES = redis_server.caches(backend)
    return redis_server


@pytest.fixture
def site(database, tmp_path):
    started = Site(tmp_path)
    yield started
    started.close()


@pytest.fixture(autouse=True)
def clean_slate():
    """Each test declares its own tasks, on a clock that nobody has moved."""
    with internals.temporary_tasks():
        yield
    internals.dismiss_background_threads()
    clock.reset()
    internals.forget_process_memory()


@pytest.fixture
def connects():
    """Each database connection that a background thread opens."""
    opened = []

    def note(**kwargs):
        if threading.current_thread().name.startswith("maintenance"):
            opened.append(1)

    connection_created.connect(note)
    yield opened
    connection_created.disconnect(note)
