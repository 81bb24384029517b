"""A message that never reaches a run must not keep its task waiting."""

import pytest
from django.db import OperationalError, connection
from django_q.models import OrmQ

from maintenance import task
from maintenance.triggers.cluster import work
from tests.support import tables
from tests.support.shortcuts import command, later

pytestmark = pytest.mark.usefixtures("database")


class Killed(BaseException):
    pass


def offer():
    command("run", "job", "--queue")


def test_a_process_that_dies_while_it_queues_holds_the_task_up_for_one_lease(monkeypatch):
    def die(*arguments, **options):
        raise Killed

    task(name="job", heavy=True, lease=30)(lambda: None)
    tables.stamp_cluster("test")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("django_q.brokers.orm.ORM.enqueue", die)
        offer()
    later(31)
    offer()
    later(31)
    offer()  # the message that was sent holds it for longer
    assert OrmQ.objects.count() == 1


def outage(statements):
    left = iter(range(statements))

    def refuse(execute, *arguments):
        for _ in left:
            raise OperationalError("connection refused")
        return execute(*arguments)

    return connection.execute_wrapper(refuse)


def test_a_worker_that_finds_the_database_down_queues_the_task_again_once_it_is_back():
    task(name="job", heavy=True)(lambda: None)
    tables.stamp_cluster("test")
    offer()
    OrmQ.objects.all().delete()  # the worker has taken it
    with outage(statements=2):
        work("job")
    assert OrmQ.objects.count() == 1


def test_that_worker_gives_up_before_the_clusters_timeout(settings):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "timeout": 1}
    task(name="job", heavy=True)(lambda: None)
    with outage(statements=10), pytest.raises(OperationalError):
        work("job")
