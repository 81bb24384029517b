"""What several tasks do alike."""

import os
import time

from benchmarks.soak import terms
from benchmarks.soak.site import aim, witness
from benchmarks.soak.site.models import Account, Receipt, Row
from benchmarks.soak.stacks import STACKS

STACK = STACKS[os.environ["SOAK_STACK"]]
# SQLite has one writer. Unless the tasks keep their transactions short and rest, they want more than all its time.
SCALE = 0.1 if STACK.lone else 1.0
EAGER = {"probability": 0.2, "at_least_every": 1, "cooldown": 1 if STACK.lone else 0.3, "lease": terms.LEASE}
BRIEF = EAGER | {"cooldown": 1}  # leaves the visitors time to make more work


def hold(seconds):
    """Keep a transaction open, so that faults and visitors meet it."""
    time.sleep(seconds * SCALE)


def count_twice(task):
    """Counts, and writes each number twice: a lost update or half a transaction breaks the pattern."""
    last = Receipt.objects.filter(task=task).order_by("pk").last()
    for _ in range(2):
        Receipt.objects.create(task=task, number=last.number + 1 if last else 1)
        witness.step()
        hold(0.4)
    return 1


class Receipted:
    name = ""
    max_attempts = 3
    retry_delay = 0.5

    def handle(self, numbers, seconds):
        # Written before a bad item raises, so that a missed rollback shows.
        Receipt.objects.bulk_create(Receipt(task=self.name, number=number) for number in numbers)
        witness.step()
        hold(seconds)
        if any(map(terms.is_bad, numbers)):
            raise ValueError("a bad item")

    def items(self):
        return Row.objects.filter(task=self.name)

    def on_quarantine(self, item, error):
        Receipt.objects.create(task=f"{self.name} quarantine", number=getattr(item, "number", item))


class Auditing:
    """A batch as a newcomer writes it: it takes no lock, and saves whole rows."""

    name = ""
    retry_delay = 0.5

    def items(self):
        return Account.objects.filter(task=self.name, due=True)

    def audit(self, accounts, seconds):
        """Waits and then writes every column, which would undo any write that came in between."""
        witness.step()
        aim.point_at(self.name, accounts[0].pk)
        time.sleep(seconds)  # Nothing is written yet, so even on SQLite no visitor should wait for this.
        closed = [account for account in accounts if terms.is_closed(self.name, account.pk)]
        kept = [account for account in accounts if account not in closed]
        for account in kept:
            account.audits += 1
            account.balance += 1
        Account.objects.bulk_update([each for each in kept if each.pk % 2], ["due", "updates", "audits", "balance"])
        for account in kept:
            if not account.pk % 2:
                account.save()
        for account in closed:
            receipt = Receipt(task=terms.closing(self.name, account.pk), number=account.changes)
            account.delete()
            receipt.save()
        Receipt.objects.bulk_create(Receipt(task=self.name, number=account.pk) for account in kept)

    def on_quarantine(self, account, error):
        Receipt.objects.create(task=f"{self.name} quarantine", number=account.pk)
