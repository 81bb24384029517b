"""What holds on every queue, with real workers. The cases share them, and each has a task of its own in TASKS."""

import json
import time
from contextlib import closing

import pytest

from tests.queues.backends import SITES, WORKERS
from tests.support import servers
from tests.support.servers import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

TASKS = """
def noting(name, **options):
    task(name=name, heavy=True, **options)(lambda run: journal.write(name, run.trigger))

noting("won", probability=1, paths=["^/win/"], cooldown=3600)
noting("overdue", at_least_every=86400)
for name in ("lost", "repeated", "behind"):
    noting(name, cooldown=0)

@task(name="split", heavy=True, workers=2)
class Split(Batch):
    def items(self):
        return Item.objects.filter(label="split")

    def process(self, item):
        Item.objects.filter(pk=item.pk).update(done=F("done") + 1)

    def on_pass_end(self):
        journal.write("split")

@task(name="killed", heavy=True, lease=2, cooldown=0)
class Killed(Batch):
    def items(self):
        return Item.objects.filter(label="killed")

    def process(self, item):
        Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
        if item.rank == 20 and not journal.read("killed"):
            journal.write("killed")
            os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module", params=SITES, ids=lambda kind: kind.__name__)
def site(request, tmp_path_factory):
    with servers.Redis() as redis, closing(request.param(tmp_path_factory.mktemp("site"), redis, TASKS)) as site:
        site.succeed("migrate", "--run-syncdb")
        site.start_workers()
        site.sweep()
        yield site


def endings(site, name):
    rows = site.sql("SELECT status, reason FROM maintenance_run WHERE task = ? ORDER BY id", name)
    return ["/".join(row) for row in rows]


def add_items(site, label, count):
    items = f"[Item(label={label!r}, rank=rank) for rank in range({count})]"
    site.shell(f"from tests.site.shop.models import Item\nItem.objects.bulk_create({items})")


def queue(site, name):
    return json.loads(site.succeed("maintenance", "run", name, "--queue", "--json"))[0]["queued"]


def problems(site):
    return {each["health"]: each["why"] for each in json.loads(site.manage("maintenance", "check", "--json").stdout)}


def age_stamps(site, seconds):
    columns = ("swept_at", "busy_at", "sweep_sent_at", "awaited_since")
    site.sql("UPDATE maintenance_cluster SET " + ", ".join(f"{each} = {each} - {seconds}" for each in columns))


def test_a_heavy_win_runs_once_on_a_worker(site):
    server = site.serve()
    web = {int(site.get("/win/")) for _ in range(20)}
    wait_for(lambda: site.get("/win/") and endings(site, "won"), 60)
    server.terminate()
    server.wait()
    site.sweep()
    (run,) = site.journal.read("won")
    assert (run["value"], run["pid"] in web, endings(site, "won")) == ("schedule", False, ["succeeded/finished"])


def test_a_repeated_message_repeats_nothing(site):
    assert queue(site, "repeated")
    site.send("work", "repeated", copies=4)
    site.journal.wait("repeated")
    site.sweep()
    wait_for(lambda: endings(site, "repeated"))
    assert len(site.journal.read("repeated")) == 1


def test_a_killed_workers_batch_resumes(site):
    add_items(site, "killed", 40)
    assert queue(site, "killed")
    site.journal.wait("killed")
    lapsed = "SELECT 1 FROM maintenance_taskstate WHERE name = 'killed' AND COALESCE(lease_until, 0) < ?"
    wait_for(lambda: site.sql(lapsed, time.time()))
    site.replace_dead_workers()
    site.sweep()
    wait_for(lambda: "succeeded/drained" in endings(site, "killed"), 120)
    assert endings(site, "killed")[0] == "failed/abandoned"
    assert site.sql("SELECT done, COUNT(*) FROM shop_item WHERE label = 'killed' GROUP BY done") == [(1, 40)]


def test_a_split_pass_finishes(site):
    add_items(site, "split", 200)
    assert queue(site, "split")
    wait_for(lambda: "succeeded/drained" in endings(site, "split"), 120)
    site.sweep()
    assert site.sql("SELECT done, COUNT(*) FROM shop_item WHERE label = 'split' GROUP BY done") == [(1, 200)]
    assert len(site.journal.read("split")) == 1


def test_with_no_request_an_overdue_task_is_picked_up(site):
    site.sql("UPDATE maintenance_taskstate SET first_seen = first_seen - 90000 WHERE name = 'overdue'")
    if not site.has_scheduler:
        site.succeed("maintenance", "run", "--due", "--queue")
    wait_for(lambda: endings(site, "overdue"), 150)
    assert site.journal.values("overdue") == ["schedule"]


def test_busy_workers_are_not_called_stopped_and_work_waits_for_them(site):
    site.occupy_workers()
    try:
        site.journal.wait("hogging", WORKERS)
        age_stamps(site, 400)
        fresh = "SELECT 1 FROM maintenance_cluster WHERE busy_at > ?"
        wait_for(lambda: site.sql(fresh, time.time() - 100), 150, "a sign of life")
        assert "cluster_down" not in problems(site)
        assert queue(site, "behind")
        assert "busy with other work" in site.succeed("maintenance", "status", "behind", "--json")
        assert not site.journal.read("behind")
    finally:
        site.journal.write("released")
    site.journal.wait("behind")
    site.sweep()


def test_stopped_workers_are_called_so_and_a_message_lost_meanwhile_is_sent_again(site):
    site.kill_workers()
    try:
        assert queue(site, "lost")
        site.lose_messages()
        age_stamps(site, 200)
        assert site.command in problems(site)["cluster_down"]
    finally:
        site.start_workers()
    site.sweep()
    assert "cluster_down" not in problems(site) and not site.journal.read("lost")
    site.sql("UPDATE maintenance_control SET queued_until = queued_until - 200")
    site.sweep()
    wait_for(lambda: endings(site, "lost"))
    assert len(site.journal.read("lost")) == 1
