"""Real `qcluster` processes, on the ORM broker and on the Redis broker."""

import pytest
from django_q.models import OrmQ

from maintenance.models import Run
from tests.support import tables
from tests.support.batches import done
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import command, endings, make_items, status

pytestmark = on_postgresql


@pytest.fixture(params=["orm", "redis"])
def broker(request, settings, redis):
    if request.param == "redis":
        settings.Q_CLUSTER = {**settings.Q_CLUSTER, "orm": None, "django_redis": "default"}


@pytest.mark.slow
def test_with_no_request_an_overdue_task_runs_and_a_fresh_one_is_left_alone(site, broker):
    site.tasks("""
        task(name="overdue", at_least_every=5, heavy=True)(lambda run: journal.write("overdue", run.trigger))
        task(name="fresh", probability=1, at_least_every=20)(lambda run: journal.write("fresh", run.trigger))
    """)
    assert site.manage("migrate").returncode == 0
    site.settings["MAINTENANCE"] = {"TASKS": {"overdue": {"at_least_every": None}}}  # so that no request queues it
    site.serve()
    site.settings.clear()
    site.start("django", "qcluster")
    site.visit_until(lambda: site.journal.read("overdue"), timeout=120)
    assert set(site.journal.values("overdue")) == {"schedule"}
    assert set(site.journal.values("fresh")) == {"request"}


@pytest.mark.slow
def test_behind_a_cdn_the_watchdog_still_runs(site, broker, settings):
    settings.MAINTENANCE = {"TASKS": {"maintenance.watchdog": {"at_least_every": 5}}}
    assert site.manage("migrate").returncode == 0
    site.start("django", "qcluster")
    wait_for(lambda: tables.state("maintenance.watchdog").runs, 120)
    assert tables.tallies("maintenance.watchdog")["triggers"] == {"schedule": 1}


@pytest.mark.slow
def test_workers_finish_a_batch_that_a_request_began_although_one_is_killed(site, broker, settings):
    settings.Q_CLUSTER |= {"timeout": 2, "workers": 1}
    make_items(200)
    site.tasks("""
        @task(name="job", probability=1, budget=0.1, lease=1, cooldown=600)
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def process(self, item):
                Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
                journal.write(self.run.trigger, item.pk)
                if item.pk == 100 and not journal.read("killed"):
                    journal.write("killed")
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(0.01)
    """)
    for _ in range(2):
        site.start("django", "qcluster")
    tables.stamp_cluster("test")  # their own first sweep is half a minute away
    site.serve()
    site.get()
    site.journal.wait("killed", timeout=60)
    wait_for(lambda: tables.state("job").lease_until and not status("job")["running"])
    sweep = "from django_q.tasks import async_task; async_task('maintenance.triggers.cluster.sweep', 'test')"
    assert site.manage("shell", "-c", sweep).returncode == 0
    wait_for(lambda: "succeeded/drained" in endings("job"), 60)
    assert set(done().values()) == {1}
    assert site.journal.values("request")[-1] + 1 == site.journal.values("schedule")[0]
    assert (endings("job").count("failed/abandoned"), status("job")["processed"]) == (1, 200)
    assert Run.objects.filter(task="job", trigger="request").count() == 1


@pytest.mark.slow
def test_a_cluster_with_its_own_broker_gets_its_work(site, settings, redis_server):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "ALT_CLUSTERS": {"far": {"orm": None, "redis": redis_server.url}}}
    site.tasks('task(name="job", heavy=True, cluster="far")(lambda: journal.write("job"))')
    command("sync")
    tables.stamp_cluster("far")
    command("run", "job", "--queue")
    assert not OrmQ.objects.exists(), "nobody reads this broker for that cluster"
    site.start("django", "qcluster", Q_CLUSTER_NAME="far")
    site.journal.wait("job", timeout=120)
