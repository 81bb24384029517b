"""Workers that are forked from a process which has opened Django's PostgreSQL connection pool."""

import os

import pytest
from django.db import connection

from tests.conftest import point
from tests.support import tables
from tests.support.batches import done
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import command, endings, make_items

pytestmark = on_postgresql

TASKS = """
@task(name="job", heavy=True, cooldown=0, lease=2)
class Job(Batch):
    def items(self):
        return Item.objects.all()

    def process(self, item):
        Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
"""
# Each task gets a new child, so that children are forked while the parent is in use.
CELERY = """
from tests.site.settings import *
from celery import Celery, signals

app = Celery()
app.conf.update(broker_url={url!r}, worker_max_tasks_per_child=1)

@signals.worker_init.connect
def stamp_often(**kwargs):
    from maintenance.triggers import presence
    from tests.support.processes import Journal

    stamp, presence._EVERY = presence.stamps.stamp, 0.05
    presence.stamps.stamp = lambda *args: (stamp(*args), Journal({journal!r}).write("stamped"))
    type(presence.queues.get()).has_scheduler = lambda self, cluster: False
"""


@pytest.fixture
def pooled(database):
    return {**connection.settings_dict, "OPTIONS": {"pool": {"min_size": 2, "timeout": 5}}}


def session():
    with connection.cursor() as cursor:
        return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]


def test_a_forked_child_neither_uses_nor_closes_its_parents_connections(pooled):
    point("default", pooled)
    try:
        parents = session()
        if not (child := os.fork()):
            try:
                own = session()
                connection.close()
                connection.close_pool()
                os._exit(own == parents)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert session() == parents
    finally:
        connection.close()
        connection.close_pool()


@pytest.mark.slow
def test_qcluster_works_on_the_orm_broker(site, pooled, settings):
    make_items(20)
    site.tasks(TASKS)
    site.settings = {"DATABASES": {"default": pooled}, "Q_CLUSTER": {**settings.Q_CLUSTER, "recycle": 1}}
    cluster = site.start("django", "qcluster")
    for passes in (1, 2, 3):
        tables.stamp_cluster("test")
        command("run", "job", "--queue")
        wait_for(lambda passes=passes: endings("job") == ["succeeded/drained"] * passes, 60)
    cluster.terminate()
    assert cluster.wait(30) == 0
    assert set(done().values()) == {3}
    assert "ERROR" not in site.log and "Traceback" not in site.log


@pytest.mark.slow
def test_celery_works_and_goes_on_saying_that_it_is_alive(site, pooled, redis_server):
    make_items(20)
    site.tasks(TASKS)
    source = CELERY.format(url=redis_server.url, journal=str(site.journal.path))
    (site.folder / "celery_site.py").write_text(source)
    site.settings = {"DATABASES": {"default": pooled}, "MAINTENANCE": {"QUEUE": "celery"}}
    site.start("celery", "-A", "celery_site", "worker", "-c2", "--without-mingle", DJANGO_SETTINGS_MODULE="celery_site")
    for passes in (1, 2, 3):
        site.journal.wait("stamped", len(site.journal.read("stamped")) + 10, timeout=60)
        assert site.manage("maintenance", "--settings", "celery_site", "run", "job", "--queue").returncode == 0
        wait_for(lambda passes=passes: endings("job") == ["succeeded/drained"] * passes, 60)
    assert set(done().values()) == {3}
    assert "could not record" not in site.log and "Traceback" not in site.log
