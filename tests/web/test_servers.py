"""Real gunicorn and uvicorn."""

import random
import signal
from itertools import pairwise

import pytest

from tests.site.shop.models import Item
from tests.support.marks import on_two_databases, with_and_without_redis
from tests.support.servers import wait_for
from tests.support.shortcuts import endings, make_items, status

on_both_servers = pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])


@with_and_without_redis
@pytest.mark.parametrize(
    ("server", "workers", "database"),
    [
        ("gunicorn", 4, "postgresql"),
        pytest.param("gunicorn", 4, "sqlite", marks=pytest.mark.slow),
        pytest.param("uvicorn", 2, "postgresql", marks=pytest.mark.slow),
    ],
    indirect=["database"],
)
def test_runs_never_overlap_and_the_cooldown_holds_fleet_wide(site, redis, server, workers):
    site.tasks("""
        @task(name="job", probability=0.5, cooldown=0.25)
        def job():
            journal.write("start")
            time.sleep(0.1)
            journal.write("end")
    """)
    site.serve(server, workers)
    site.visit_until(lambda: len(site.journal.read("end")) >= 8)
    events = site.journal.read()
    assert [each["event"] for each in events[:16]] == ["start", "end"] * 8
    assert all(later["at"] - earlier["at"] >= 0.24 for earlier, later in pairwise(events) if earlier["event"] == "end")


@on_both_servers
@with_and_without_redis
def test_a_slow_task_delays_no_response_even_with_one_worker(site, redis, server):
    site.tasks("""
        @task(name="job", probability=1, cooldown=60)
        def job():
            journal.write("start")
            journal.wait("release", timeout=60)
    """)
    site.serve(server)
    site.get()
    (start,) = site.journal.wait("start")
    assert {site.get() for _ in range(50)} == {str(start["pid"])}
    assert status("job")["running"]
    site.journal.write("release")
    assert wait_for(lambda: endings("job")) == ["succeeded/finished"]


@on_both_servers
def test_inline_mode_runs_after_the_visitor_has_the_response(site, settings, server):
    settings.MAINTENANCE = {"MODE": "inline"}
    site.tasks("task(name='job', probability=1)(lambda: journal.wait('answered') and None)")
    site.serve(server)
    site.get()
    site.journal.write("answered")
    assert wait_for(lambda: endings("job")) == ["succeeded/finished"]


def test_pages_and_tasks_go_on_while_redis_is_frozen(site, redis):
    site.tasks("task(name='job', probability=1, cooldown=0.1)(lambda: journal.write('ran'))")
    redis.freeze()
    site.serve()
    site.visit_until(lambda: len(site.journal.read("ran")) >= 3)
    assert site.log.count("Redis is unreachable") == 1


def test_on_shutdown_a_batch_stops_at_the_next_item(site):
    make_items(1000)
    site.tasks("""
        @task(name="job", probability=1, budget=60)
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def process(self, item):
                journal.write("item")
                time.sleep(0.02)
    """)
    server = site.serve()
    site.get()
    site.journal.wait("item", 3)
    server.send_signal(signal.SIGTERM)
    server.wait(30)
    assert endings("job") == ["partial/shutdown"]
    assert status("job")["processed"] == len(site.journal.read("item"))


@on_two_databases
@pytest.mark.parametrize(
    "handler",
    ["process(self, item): self.handle(item)", "process_page(self, items): [self.handle(each) for each in items]"],
)
def test_a_visitor_who_writes_to_the_batchs_rows_waits_for_only_a_few_items(site, handler):
    """Counted in the batch's own items of 10 ms, so that a slow machine cannot fail it."""
    # Stored out of order, as in any used table, so that the visitor takes the rows in another order than the batch.
    Item.objects.bulk_create(Item(pk=pk) for pk in random.Random(1).sample(range(1, 3001), 3000))
    site.tasks(f"""
        @task(name="job", probability=1, budget=60)
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def handle(self, item):
                Item.objects.filter(pk=item.pk).update(done=1)
                time.sleep(0.01)
                journal.write("item")

            def {handler}
    """)
    site.serve()
    site.get()
    site.journal.wait("item", 80)
    waits = []
    for _ in range(5):
        before = len(site.journal.read("item"))
        assert site.get("/touch-all/") == "3000"
        waits.append(len(site.journal.read("item")) - before)
        site.journal.wait("item", before + waits[-1] + 5)
    assert max(waits) < 60, waits
    assert not Item.objects.filter(rank__lt=5).exists()
