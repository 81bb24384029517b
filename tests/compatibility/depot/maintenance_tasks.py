from functools import partial

from django import forms
from django.conf import settings
from django.db.models import F

from depot import events, kinds, models
from depot.data import NUMBERS
from maintenance import Batch, Expect, Feed, Purge, task

WHOLE_PASS = Expect(at_least=len(NUMBERS), at_most=len(NUMBERS))
YEARLY = "0 0 1 1 *"


class Rows(Batch):
    page_size = 4
    model = "Row"

    def items(self):
        return getattr(models, self.model).objects.all()

    def process(self, row):
        events.handle(self.source, row.number)


class Pages(Batch):
    page_size = 4

    def items(self):
        return models.Row.objects.all()

    def process_page(self, rows):
        for row in rows:
            events.handle(self.source, row.number)


class UnhandledRows(Rows):
    def items(self):
        return super().items().exclude(number__in=events.recorded(self.source))


class AnnotatedRows(Rows):
    def items(self):
        return super().items().annotate(doubled=F("rank") * 2)


class SubjectRows(Rows):
    def process(self, row):
        events.handle(self.source, row.number, getattr(self.run.subject, "pk", self.run.subject))
        self.run.report(seen=1)


class ParameterRows(Rows):
    def process(self, row):
        events.handle(self.source, row.number, describe(self.run.params))


class Entries(Feed):
    def fetch(self, after):
        entries = [{"key": self.key_of(number), "body": {"número": number, kinds.AWKWARD: 0.1}} for number in NUMBERS]
        start = 0 if after is None else [entry["key"] for entry in entries].index(after) + 1
        return entries[start : start + 4]

    def key(self, entry):
        return entry["key"]

    def process(self, entry):
        number = entry["body"]["número"]
        assert entry == {"key": self.key_of(number), "body": {"número": number, kinds.AWKWARD: 0.1}}
        events.handle(self.source, number)


class PurgeJunk(Purge):
    page_size = 2

    def items(self):
        return models.Junk.objects.all()


class Order(forms.Form):
    amount = forms.DecimalField(localize=True)
    due = forms.DateTimeField()
    row = forms.ModelChoiceField(models.Row.objects.all())
    note = forms.CharField(required=False)


def describe(params):
    return f"{params['amount']} at {params['due']:%Y-%m-%d %H:%M} for row {params['row'].pk} {params['note']}".strip()


def declare(name, body, **options):
    # On a cluster with no workers, so that a sweep cannot finish what a test has left half done.
    task(name=name, **{"cluster": "no_workers", **options})(body)


def batch(name, base, options=None, **attributes):
    declare(name, type(base.__name__, (base,), {"source": name, **attributes}), **options or {})


def function(name, **options):
    def body(run):
        subject = run.subject if "for_each" in options else describe(run.params) if "form" in options else None
        events.handle(name, "again" if run.last_success else "first", subject)

    declare(name, body, **options)


def subjects_of(name):
    """The subjects are whatever a test last recorded for the task."""
    return lambda: (events.recorded(f"subjects {name}") or [[]])[-1]


def watch(run):
    run.notify(f"greeting {kinds.AWKWARD}", "Said once.")
    run.observe(f"steady {kinds.AWKWARD}", {"é": [1, 2.5], kinds.AWKWARD: None})
    run.observe("moving", [bool(run.last_success), kinds.AWKWARD])


def count(run):
    run.report(processed=3, failed=1, sent=2, euros=0.5, **{kinds.AWKWARD: 1})
    events.handle("upgrade.history", "counted")


def give_notice(run):
    run.notify("key", f"Héllo {kinds.AWKWARD}")


def declare_for_0_1():
    whole_pass = {"expect": WHOLE_PASS}
    with_ledger = partial(batch, max_attempts=2, retry_delay=3600)
    for kind, (model, order_by) in kinds.ORDERINGS.items():
        batch(f"upgrade.pass.{kind}", Rows, whole_pass, model=model, order_by=order_by)
    for kind, (model, order_by) in kinds.KEYS.items():
        with_ledger(f"upgrade.ledger.{kind}", UnhandledRows, model=model, order_by=order_by)
    for kind, key_of in kinds.FEEDS.items():
        batch(f"upgrade.pass.{kind}", Entries, whole_pass, key_of=staticmethod(key_of))
        with_ledger(f"upgrade.ledger.{kind}", Entries, key_of=staticmethod(key_of))
    batch("upgrade.pass.pages", Pages, whole_pass)
    batch("upgrade.released", UnhandledRows, max_attempts=1)
    batch("upgrade.killed", Rows, {"lease": 1800})
    batch("upgrade.purge", PurgeJunk)
    for name in ("paused", "nudged", "requested", "served"):
        function(f"upgrade.{name}")
    function("upgrade.yearly", cron=YEARLY)
    function("upgrade.daily", at_least_every=86400)
    function("upgrade.incident", alert_after=1)
    function("upgrade.third_failure", alert_after=3)
    function("upgrade.queued", cluster="depot", heavy=True)
    function("upgrade.swept", cluster="depot", heavy=True)
    declare("upgrade.watch", watch)
    declare("upgrade.history", count)
    for name in ("delivered", "partly_delivered", "undelivered", "refused", "dismissed"):
        declare(f"upgrade.alert.{name}", give_notice)


def declare_for_0_2():
    for kind, (model, order_by) in kinds.ORDERINGS_SINCE_0_2.items():
        batch(f"upgrade.pass.{kind}", AnnotatedRows, {"expect": WHOLE_PASS}, model=model, order_by=order_by)
    for kind, (model, order_by) in kinds.KEYS.items():
        batch(f"upgrade.split.{kind}", Rows, {"workers": 3, "expect": WHOLE_PASS}, model=model, order_by=order_by)
    batch("upgrade.split.killed", Rows, {"workers": 3, "lease": 1800, "expect": WHOLE_PASS})
    for name in ("named", "leaving", "quarantined"):
        options = {"for_each": subjects_of(f"upgrade.jobs.{name}")}
        batch(f"upgrade.jobs.{name}", SubjectRows, options, max_attempts=1)
    batch("upgrade.jobs.of_rows", SubjectRows, {"for_each": lambda: models.Row.objects.filter(number__lt=2)})
    for name in ("own_pause", "task_pause"):
        function(f"upgrade.jobs.{name}", for_each=lambda: ["a", "b"], cron=YEARLY)
    batch("upgrade.form.batch", ParameterRows, {"form": Order})
    function("upgrade.form.function", form=Order)
    for name in ("finished", "half_done", "failed_item"):
        batch(f"upgrade.backfill.{name}", Rows, {"once": True}, max_attempts=1)
    function("upgrade.backfill.function", once=True)
    for name in ("all_jobs", "one_job"):
        function(f"upgrade.backfill.{name}", once=True, for_each=lambda: ["a", "b"])


declare_for_0_1()
if settings.DEPOT_RELEASE != "0.1":
    declare_for_0_2()
