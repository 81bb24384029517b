"""A run as a guest in a web process."""

import copy
import pickle
import threading

from maintenance import Batch, task
from maintenance.engine import pace
from maintenance.engine.pace import Guest, Traffic
from tests.site.shop.models import Item, Part
from tests.support.shortcuts import ending, knock, make_items


def test_a_page_serves_wherever_a_list_does(database):
    make_items(6)
    Part.objects.create(item_id=5)
    parts = []

    @task(name="job")
    class Job(Batch):
        def items(self):
            return Item.objects.all()

        def process_page(self, items):
            parts.extend(Part.objects.filter(item__in=items))
            Item.objects.bulk_update(items, ["rank"])
            assert pickle.loads(pickle.dumps(items)) == copy.deepcopy(items) == items[:] == items

    result = knock("job", won=True, pace=Guest(Traffic()))
    assert (ending(result), result.processed, result.error, len(parts)) == ("succeeded/drained", 6, "", 1)


def test_a_page_waits_between_items_for_a_request_in_flight(monkeypatch):
    monkeypatch.setattr(pace, "_LONGEST_WAIT", 60)
    monkeypatch.setattr(pace, "_WAIT_PER_WORK", 1e9)
    traffic, seen = Traffic(), []
    page = Guest(traffic).page([1, 2])
    traffic.enter()
    threading.Event().wait(0.001)
    batch = threading.Thread(target=lambda: seen.extend(item for item in page))
    batch.start()
    batch.join(0.2)
    before = list(seen)
    traffic.leave()
    batch.join()
    assert (before, seen) == ([], [1, 2])


def test_a_request_that_never_ends_does_not_stop_the_batch():
    traffic = Traffic()
    traffic.enter()
    guest = Guest(traffic)
    guest.between_transactions("postgresql")
    assert sum(guest.page(list(range(1000)))) == sum(range(1000))
