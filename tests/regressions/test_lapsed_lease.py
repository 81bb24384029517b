"""A run whose lease may have lapsed must not go on beside its successor."""

import signal
import threading
import time

import pytest
from django.db import OperationalError, connection
from django.db.backends.signals import connection_created

from maintenance import run_now, task
from tests.support.holding import declare_held, hold
from tests.support.marks import on_all_databases, on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import ending, endings, status

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def outage():
    """While this event is set, each statement of another thread, such as the heartbeat, fails."""
    down = threading.Event()

    def refuse(execute, *arguments):
        if down.is_set():
            raise OperationalError("connection refused")
        return execute(*arguments)

    def wrap(connection, **kwargs):
        if threading.current_thread() is not threading.main_thread():
            connection.execute_wrappers.append(refuse)

    connection_created.connect(wrap)
    yield down
    connection_created.disconnect(wrap)


@on_two_databases
@pytest.mark.slow
def test_check_in_raises_once_the_lease_has_passed_unrenewed(outage):
    @task(name="job", lease=0.3)
    def job(run):
        outage.set()
        time.sleep(0.5)
        run.check_in()

    assert ending(run_now("job")) == "failed/retry_later"


@on_two_databases
def test_a_run_goes_on_if_the_database_returns_and_nobody_took_over(outage):
    @task(name="job", lease=0.3)
    def job(run):
        outage.set()
        time.sleep(0.5)
        outage.clear()
        run.check_in()

    assert ending(run_now("job")) == "succeeded/finished"


@on_all_databases
def test_a_run_that_renews_after_it_was_seen_to_lapse_is_not_reaped(site):
    declare_held(site, lease=1.5)
    holder, woken = hold(site), []
    holder.signal(signal.SIGSTOP)
    wait_for(lambda: not status("job")["running"])

    def wake_before_the_first_write(execute, sql, *arguments):
        if sql.startswith(("INSERT", "UPDATE", "WITH")) and not woken:
            woken.append(sql)
            holder.signal(signal.SIGCONT)
            wait_for(lambda: status("job")["running"])
        return execute(sql, *arguments)

    site.journal.write("release", 2)
    with connection.execute_wrapper(wake_before_the_first_write):
        assert ending(run_now("job")) == "skipped/locked"
    site.journal.write("release", 1)
    assert woken and holder.result() == "succeeded/finished"
    assert endings("job") == ["succeeded/finished"]
