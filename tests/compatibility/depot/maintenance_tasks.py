import time
from functools import partial

from depot import events, kinds, models
from depot.data import NUMBERS
from maintenance import Batch, Expect, Feed, Purge, task


class Rows(Batch):
    page_size = 4

    def items(self):
        return getattr(models, self.model).objects.all()

    def process(self, row):
        events.handle(self.source, row.number)


class UnhandledRows(Rows):
    def items(self):
        handled = models.Event.objects.filter(source=self.source).values_list("value", flat=True)
        return super().items().exclude(number__in=list(handled))


class Entries(Feed):
    def fetch(self, after):
        entries = [{"key": self.key_of(number), "body": {"número": number}} for number in NUMBERS]
        start = 0 if after is None else [entry["key"] for entry in entries].index(after) + 1
        return entries[start : start + 4]

    def key(self, entry):
        return entry["key"]

    def process(self, entry):
        events.handle(self.source, entry["body"]["número"])


class PurgeJunk(Purge):
    page_size = 2

    def items(self):
        return models.Junk.objects.all()


def declare(name, body, **options):
    # On a cluster with no workers, so that a sweep cannot finish what a test has left half done.
    task(name=name, **{"cluster": "no_workers", **options})(body)


def batch(name, base, expect=None, **attributes):
    declare(name, type(base.__name__, (base,), {"source": name, **attributes}), expect=expect)


def function(name, **options):
    def body(run):
        events.handle(name, "again" if run.last_success else "first")

    declare(name, body, **options)


def declare_all(direction):
    whole_pass = Expect(at_least=len(NUMBERS), at_most=len(NUMBERS))
    with_ledger = partial(batch, max_attempts=2, retry_delay=3600)
    for kind, (model, order_by) in (kinds.ORDERINGS | kinds.FIRST_PAGE_ONLY).items():
        batch(f"{direction}.pass.{kind}", Rows, whole_pass, model=model, order_by=order_by)
    for kind, (model, order_by) in kinds.KEYS.items():
        with_ledger(f"{direction}.ledger.{kind}", UnhandledRows, model=model, order_by=order_by)
    for kind, key_of in kinds.FEEDS.items():
        batch(f"{direction}.pass.{kind}", Entries, whole_pass, key_of=staticmethod(key_of))
        with_ledger(f"{direction}.ledger.{kind}", Entries, key_of=staticmethod(key_of))
    batch(f"{direction}.killed", Rows, model="Row")
    batch(f"{direction}.purge", PurgeJunk)
    function(f"{direction}.paused")
    function(f"{direction}.yearly", cron="0 0 1 1 *")
    function(f"{direction}.incident", alert_after=1)
    function(f"{direction}.queued", cluster="depot", heavy=True)
    function(f"{direction}.swept", cluster="depot", heavy=True)

    def watch(run):
        run.notify("greeting", "Said once.")
        run.observe("steady", {"é": [1, 2.5]})
        run.observe("moving", bool(run.last_success))

    def hold():
        events.record(f"{direction}.held", "started")
        while not models.Event.objects.filter(source=f"{direction}.held", value="let go").exists():
            time.sleep(0.02)

    declare(f"{direction}.watch", watch)
    declare(f"{direction}.held", hold, timeout=60)


for each in kinds.DIRECTIONS:
    declare_all(each)
