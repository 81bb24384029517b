"""A failover leaves the connection on a server that refuses writes. Run these with --mysql too."""

from contextlib import closing

import pytest
from django.db import connection, connections

from maintenance import run_now
from maintenance.models import FailedItem
from maintenance.store import ledger
from tests.conftest import point
from tests.support.batches import count_once, declare, done
from tests.support.servers import HOST
from tests.support.shortcuts import ending, make_items

on_mysql = pytest.mark.parametrize("database", ["mariadb"], indirect=True)


def attempts():
    return list(FailedItem.objects.values_list("attempts", flat=True))


@pytest.fixture
def set_read_only(database, databases):
    """Connect the site by an account that, unlike root, has to obey read_only."""
    before = connections.settings["default"]
    with closing(databases.servers["mariadb"].connect()) as root:
        root.cursor().execute(f"CREATE USER IF NOT EXISTS plain@'{HOST}'")
        root.cursor().execute(f"GRANT ALL ON site.* TO plain@'{HOST}'")
        point("default", {**before, "USER": "plain"})
        yield lambda on: root.cursor().execute(f"SET GLOBAL read_only = {int(on)}")
        root.cursor().execute("SET GLOBAL read_only = 0")
    point("default", before)


@on_mysql
@pytest.mark.parametrize("atomic", [True, False])
@pytest.mark.parametrize("is_retry", [False, True])
def test_a_failover_costs_no_item_an_attempt(set_read_only, atomic, is_retry):
    make_items(1)
    trouble = ["bug"] if is_retry else []

    def handle(batch, item):
        assert trouble != ["bug"]
        set_read_only(bool(trouble))
        try:
            count_once(batch, item)
        finally:
            set_read_only(False)  # The new primary is there by the time that the run is recorded.

    declare(handle, options={"atomic": atomic})
    if is_retry:
        run_now("job")
    trouble[:] = ["failover"]
    for _ in range(5):
        ledger.retry_now(FailedItem.objects.all())
        result = run_now("job")
        assert (ending(result), result.items_failed) == ("failed/exception", 0)
        assert "read-only" in result.error and attempts() == [0] * is_retry
    trouble.clear()
    assert (ending(run_now("job")), done(), attempts()) == ("succeeded/drained", {1: 1}, [])


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
def test_a_read_only_session_is_an_outage_however_often_it_is_met(database):
    make_items(1)
    scope = "SESSION CHARACTERISTICS AS" if database == "postgresql" else "SESSION"

    def handle(batch, item):
        connection.cursor().execute(f"SET {scope} TRANSACTION READ ONLY")
        try:
            count_once(batch, item)
        finally:
            connection.cursor().execute(f"SET {scope} TRANSACTION READ WRITE")

    declare(handle, options={"atomic": False})
    assert [ending(run_now("job")) for _ in range(5)] == ["failed/exception"] * 5
    assert attempts() == []
