import pytest
from django.db.models import F

from maintenance import Batch, task
from maintenance.models import FailedItem
from tests.site.shop.models import Item
from tests.support import tables

with_both_handlers = pytest.mark.parametrize("paged", [False, True], ids=["process", "process_page"])


def count_once(batch, item):
    """Writes first and fails second, so that a missing rollback shows."""
    Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
    if item.bad:
        raise ValueError(f"bad item {item.pk}")


def declare(handle=count_once, *, paged=False, base=Batch, options=None, **attributes):
    """A batch named "job", over all items unless `items` is given."""

    def process_page(self, items):
        for item in items:
            handle(self, item)

    handler = {"process_page": process_page} if paged else {"process": handle}
    body = type("Job", (base,), {"items": lambda self: Item.objects.all(), **handler, **attributes})
    return task(name="job", **{"cooldown": 0, **(options or {})})(body)


def done():
    return dict(Item.objects.values_list("pk", "done"))


def ledgered():
    """By key: the attempts charged, and whether it is quarantined."""
    entries = tables.rows(FailedItem).filter(task="job")
    return {entry.key: (entry.attempts, entry.retry_at is None) for entry in entries}
