"""Two separate `qcluster` processes and a forced run share one pass."""

import pytest

from tests.support import tables
from tests.support.batches import done
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import endings, make_items


@pytest.mark.slow
@pytest.mark.timeout(300)
@on_postgresql
@pytest.mark.parametrize("broker", ["orm", "redis"])
def test_two_clusters_and_a_forced_run_share_one_pass(site, settings, redis, broker):
    chosen = {"orm": None, "django_redis": "default"} if broker == "redis" else {}
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, **chosen, "workers": 1, "timeout": 200, "retry": 300}
    make_items(150)
    site.tasks("""
        @task(name="job", heavy=True, workers=3)
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def process(self, item):
                journal.write("item", os.getsid(0))
                while len(set(journal.values("item"))) < 3:
                    time.sleep(0.05)
                Item.objects.filter(pk=item.pk).update(done=F("done") + 1)

            def on_pass_end(self):
                journal.write("ended")
    """)
    tables.stamp_cluster("test")
    starts = [site.start("django", "maintenance", "run", "job")]
    site.journal.wait("item", timeout=90)
    assert site.manage("maintenance", "run", "job", "--due", "--queue").returncode == 0
    # One after the other, because a cluster takes more messages from the broker than it has workers.
    for count in (2, 3):
        starts.append(site.start("django", "qcluster"))
        if count == 3:
            send = "from django_q.tasks import async_task; async_task('maintenance.triggers.cluster.work', 'job')"
            assert site.manage("shell", "-c", f"for _ in range(6): exec({send!r})").returncode == 0
        site.journal.wait("item", count, timeout=90)
    wait_for(lambda: "succeeded/drained" in endings("job"), 90)
    assert set(site.journal.values("item")) == {each.pid for each in starts}
    assert (set(done().values()), len(site.journal.read("ended")), starts[0].wait(30)) == ({1}, 1, 0)
    assert [each for each in endings("job") if not each.startswith("partial/")] == ["succeeded/drained"]
