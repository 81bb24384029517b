"""Tenants, backfills, an isolated function and a split pass."""

import os
from itertools import count

from benchmarks.soak import terms
from benchmarks.soak.site import aim, witness
from benchmarks.soak.site.models import Receipt, Row
from benchmarks.soak.site.work import BRIEF, STACK, Auditing, Receipted, count_twice
from maintenance import Batch, task

_calls = count()


@task(name="tenants", for_each=lambda: [name.partition("/")[2] for name in terms.TENANTS], budget=0.5, **BRIEF)
class Tenants(Receipted, Batch):
    """The first tenant outlasts the budget, so the others get their turns within its pass."""

    @property
    def name(self):
        return f"tenants/{self.run.subject}"

    def process(self, row):
        self.handle([row.number], 0.01)


def declare_backfill(name, *, rows_leave):
    """It is paused until its storm. Where its rows stay in items(), a second pass would show."""

    @task(name=name, once=True, budget=1.5, cooldown=0.3, lease=terms.LEASE)
    class Backfill(Receipted, Batch):
        def __init__(self):
            self.name = name

        def items(self):
            rows = Row.objects.filter(task=name).order_by("rank")
            return rows.filter(filled=False) if rows_leave else rows

        def process(self, row):
            aim.point_at(terms.BACKFILLS, row.pk)
            self.handle([row.number], 0.04)
            row.filled = True
            row.save()

        def on_pass_end(self):
            Receipt.objects.create(task=f"{name} end", number=witness.pass_end())


for storm in range(int(os.environ["SOAK_STORMS"])):
    declare_backfill(terms.backfill(storm), rows_leave=storm % 2 == 1)


@task(name=terms.ISOLATED, isolate=True, atomic=True, **BRIEF | {"cooldown": 2})
def isolated():
    if next(_calls):
        Receipt.objects.create(task=f"{terms.ISOLATED} again", number=os.getpid())
    return count_twice(terms.ISOLATED)


class Split(Auditing, Receipted, Batch):
    name = terms.SPLIT

    def process(self, account):
        self.audit([account], 0.04)
        if terms.is_bad(account.pk):
            raise ValueError("a bad item")

    def on_pass_end(self):
        Receipt.objects.create(task=f"{self.name} end", number=witness.pass_end())


if terms.SPLIT in STACK.tasks:
    release = int(os.environ["SOAK_RELEASE"].removeprefix("r"))
    workers = terms.SPLIT_WORKERS[(release - 1) % len(terms.SPLIT_WORKERS)]
    task(name=terms.SPLIT, heavy=True, workers=workers, **BRIEF)(Split)
