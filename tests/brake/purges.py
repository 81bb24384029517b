"""A purge named "job" of the items whose rank is below a limit, which a test can mistype."""

from maintenance import Purge, task
from tests.site.shop.models import Item
from tests.support import internals
from tests.support.shortcuts import status


def add(count, rank=0, label=""):
    Item.objects.bulk_create(Item(rank=rank, label=label) for _ in range(count))


def purge(options=None, **attributes):
    """Declaring it again stands for a deploy. Setting `below` on the class stands for a rule read from elsewhere."""

    def items(self):
        rows = Item.objects.filter(rank__lt=self.below)
        return rows.filter(label=self.run.subject) if self.run.subject else rows

    internals.registry.declared.pop("job", None)
    body = type("Job", (Purge,), {"below": 1, "items": items, **attributes})
    return task(name="job", **{"cooldown": 0, **(options or {})})(body)


def mistyped_during_the_run(options=None):
    """The first 20 items match, as do the last 20. Once the first page is gone, so do the 300 between them."""
    add(20), add(300, rank=5), add(20)
    purge(options, page_size=10, below=property(lambda self: 1 if left() == 340 else 9))


def left():
    return Item.objects.count()


def health(name="job"):
    return status(name)["health"]
