"""Tasks that are nearly always at work, and whose writes show any loss, repeat or overlap."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

from django.db.models.signals import post_delete, pre_delete
from django.dispatch import receiver

from benchmarks.soak import terms
from benchmarks.soak.site import blockers, jobs, witness  # noqa: F401 (the first two declare tasks)
from benchmarks.soak.site.models import Cart, Post, Reaction, Receipt, Thread, Token
from benchmarks.soak.site.work import BRIEF, EAGER, SCALE, STACK, Auditing, Receipted, count_twice, hold
from maintenance import Batch, Feed, Purge, task

FOLDER = Path(os.environ["SOAK_FOLDER"])


def work_for(run, seconds):
    for _ in range(int(seconds * 10)):
        asked = time.monotonic()
        run.check_in()
        witness.step(checked_in=asked)
        time.sleep(0.1)


# Two kills in a row would move this function or the atomic one to a process of its own for the rest of the soak.
# No fault would then meet a function in a web worker.
@task(name="plain", budget=0.2, isolate=False, **EAGER)
def plain(run):
    work_for(run, terms.LEASE * 1.7)


def heavy(run):
    work_for(run, terms.LEASE / 2)


if "heavy" in STACK.tasks:
    task(name="heavy", heavy=True, **EAGER)(heavy)


@task(name="atomic", atomic=True, budget=0.2, isolate=False, **EAGER)
def atomic():
    return count_twice("atomic")


@task(name="rows", budget=1.5 * SCALE, **EAGER)
class Rows(Receipted, Batch):
    """A pass outlasts the budget, so it moves between requests and the cluster."""

    name = "rows"

    def process(self, row):
        self.handle([row.number], 0.025)


@task(name="pages", **EAGER)
class Pages(Receipted, Batch):
    name = "pages"
    page_size = 25

    def process_page(self, rows):
        self.handle([row.number for row in rows], 0.05)


@task(name="feed", **EAGER)
class Numbers(Receipted, Feed):
    name = "feed"

    def fetch(self, after):
        os.truncate(FOLDER / "fetched", after or 0)  # its size tells the harness how far the feed has come
        return range((after or 0) + 1, (FOLDER / "feed").stat().st_size + 1)[:20]

    def key(self, number):
        return number

    def process(self, number):
        if terms.is_notable(number):
            self.run.notify(number, str(number))
        self.handle([number], 0.025)
        if terms.is_flaky(number) and not (tried := FOLDER / f"tried-{number}").exists():
            tried.touch()
            raise ValueError("a flaky item")


@task(name="accounts", **BRIEF)
class Accounts(Auditing, Batch):
    name = "accounts"

    def process(self, account):
        self.audit([account], 0.04)


@task(name="account_pages", **BRIEF)
class AccountPages(Auditing, Batch):
    name = "account_pages"
    page_size = 8

    def process_page(self, accounts):
        self.audit(accounts, 0.1)


@task(name="loose_accounts", atomic=False, **BRIEF)
class LooseAccounts(Accounts):
    name = "loose_accounts"


@task(name="loose_pages", atomic=False, **BRIEF)
class LoosePages(AccountPages):
    name = "loose_pages"


class Purging:
    model = None

    def items(self):
        return self.model.objects.filter(due=True)

    @contextmanager
    def around_run(self):
        witness.step()  # a purge has no handler in which to say so
        yield


@task(name="tokens", **BRIEF)
class Tokens(Purging, Purge):
    model = Token


@task(name="carts", **BRIEF)
class Carts(Purging, Purge):
    model = Cart


@receiver(pre_delete, sender=Cart)
def linger(**kwargs):
    """Widens the gap between Django's reading of the carts and its deleting them by key."""
    hold(0.02)


@task(name=terms.TREES, **BRIEF)
class Threads(Purging, Purge):
    model = Thread


@receiver(post_delete, sender=Post)
def leave_receipt(instance, **kwargs):
    """The receipt commits with the delete."""
    Receipt.objects.create(task=terms.post_deleted(instance.thread_id), number=instance.pk)
    witness.step()


@receiver(post_delete, sender=Reaction)
def take_time(**kwargs):
    """Lets faults and visitors meet a thread that is partly deleted. The purge keeps its transactions short itself."""
    time.sleep(0.001)


def declare_canary(name):
    """It fails when told to, which makes one incident whose alerts are known in advance."""

    @task(name=name, alert_after=1, lease=terms.LEASE)
    def canary():
        if os.environ.get("SOAK_BREAK") == name:
            raise ValueError("told to fail")


for storm in range(int(os.environ["SOAK_STORMS"])):
    declare_canary(f"canary_{storm}")
