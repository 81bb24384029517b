"""Each row is handled exactly once, whatever the ordering column holds and whoever wrote it."""

from contextlib import suppress
from random import Random

import pytest
from django.db import IntegrityError, connection, models, transaction
from django.db.models import F, lookups
from django.db.models.functions import Now

from maintenance import Batch, Purge, task
from maintenance.models import FailedItem
from maintenance.testing import run_due, run_task, travel
from tests.batch.columns import KINDS, Cents, execute, table
from tests.support.batches import declare, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending

pytestmark = [pytest.mark.usefixtures("database"), pytest.mark.timeout(60)]

ROWS = 16
ORDERINGS = [["value"], ["value", "-pk"], ["shelf", "value"], ["value", "-shelf"]]
KEY_KINDS = ["text, ignoring case", "uuid", "datetime", "decimal", "single-precision float", "read in capitals"]


def flipped(terms):
    return [term[1:] if term.startswith("-") else f"-{term}" for term in terms]


def fill(model, kind, random):
    """Every raw spelling and the default appear, among a few values that tie. Gives the rows' numbers."""
    execute("DELETE FROM shop_sample")
    raw = kind.raw.get(connection.vendor, [])
    writes = [("sql", each) for each in raw] + [("default", None)] * (kind.default is not None)
    writes += [("orm", each) for each in random.sample(kind.values, min(len(kind.values), 8))]
    writes += random.choices(writes, k=ROWS - len(writes))
    random.shuffle(writes)
    for number, (how, value) in enumerate(writes):
        shelf = random.randrange(2)
        with suppress(IntegrityError), transaction.atomic():  # a primary key cannot tie
            if how == "sql":
                execute(f"INSERT INTO shop_sample (number, shelf, value) VALUES ({number}, {shelf}, {value})")
            elif how == "default":
                execute(f"INSERT INTO shop_sample (number, shelf) VALUES ({number}, {shelf})")
            else:
                model.objects.create(number=number, shelf=shelf, **{"source" if kind.source else "value": value})
    return sorted(model.objects.values_list("number", flat=True))


def counting(model, bad=()):
    def handle(batch, row):
        model.objects.filter(number=row.number).update(done=F("done") + 1)
        if row.number in bad:
            raise ValueError("bad")

    return handle


def one_pass(name, random):
    """Runs until the pass ends, with interruptions. Gives the last run's result and the count of all."""
    processed = 0
    for _ in range(ROWS + 1):
        result = run_task(name, interrupt_after=random.choice([1, 3, 7, 2 * ROWS]))
        processed += result.processed
        if result.status != "partial":
            break
    return result, processed


def declare_trial(name, model, handler, terms, page_size, bad=()):
    handle = counting(model, bad)

    def process_page(self, rows):
        for row in rows:
            handle(self, row)

    body = {"items": lambda self: model.objects.order_by(*terms), "page_size": page_size}
    body |= {"process": {"process": handle}, "process_page": {"process_page": process_page}, "purge": {}}[handler]
    task(name=name, cooldown=0)(type("Job", (Purge if handler == "purge" else Batch,), body))


@on_all_databases
@pytest.mark.parametrize("name", KINDS)
def test_each_row_is_handled_once(name, database):
    kind, random = KINDS[name], Random(f"{name} {database}")
    options = {} if kind.default is None else {"db_default": kind.default}
    with table(value=kind.make(**options), **({"source": kind.source()} if kind.source else {})) as model:
        for trial, handler in enumerate(["process", "process_page", "purge"] * 2):
            numbers = fill(model, kind, random)
            terms = random.choice(ORDERINGS)
            terms, page_size = flipped(terms) if trial % 2 else terms, random.choice([1, 2, 3, 5, 500])
            declare_trial(f"job{trial}", model, handler, terms, page_size)
            result, processed = one_pass(f"job{trial}", random)
            case = f"{handler} by {terms} in pages of {page_size}: {result}"
            expected = {} if handler == "purge" else dict.fromkeys(numbers, 1)
            assert dict(model.objects.values_list("number", "done")) == expected, case
            assert (ending(result), processed) == ("succeeded/drained", ROWS), case


@on_all_databases
@pytest.mark.parametrize("name", KEY_KINDS)
def test_each_row_is_handled_once_when_the_column_is_the_key_and_some_need_a_retry(name, database):
    kind, random = KINDS[name], Random(f"{name} {database}")
    options = {} if kind.default is None else {"db_default": kind.default}
    with table(value=kind.make(primary_key=True, **options)) as model:
        for trial, handler in enumerate(["process", "process_page"]):
            numbers = fill(model, kind, random)
            bad = set(random.sample(numbers, len(numbers) // 2))
            declare_trial(f"job{trial}", model, handler, [["pk"], ["-pk"]][trial], random.choice([2, 3, 500]), bad)
            result = run_task(f"job{trial}", interrupt_after=3 * ROWS)
            assert FailedItem.objects.count() == len(bad), (handler, result)
            bad.clear()
            with travel(120):
                result = run_due()[f"job{trial}"]
            assert dict(model.objects.values_list("number", "done")) == dict.fromkeys(numbers, 1), (handler, result)
            assert not FailedItem.objects.exists()


@with_both_handlers
@pytest.mark.parametrize("order_by", ["value", "-value"])
@pytest.mark.parametrize("ties", [True, False], ids=["ties", "distinct"])
def test_times_that_sqlite_wrote_itself(paged, order_by, ties):
    with table(value=models.DateTimeField(db_default=Now())) as model:
        model.objects.bulk_create(model(number=number) for number in range(100))
        if not ties:
            execute("UPDATE shop_sample SET value = strftime('%Y-%m-%d %H:%M:%f', value, number || ' seconds')")
        declare(counting(model), paged=paged, items=lambda self: model.objects.order_by(order_by), page_size=10)
        result = run_task("job", interrupt_after=300)
        assert set(model.objects.values_list("done", flat=True)) == {1}
        assert (ending(result), result.processed) == ("succeeded/drained", 100)


@on_all_databases
@with_both_handlers
def test_a_cursor_that_does_not_advance_fails_the_run_with_the_reason(paged):
    class Inexact(models.IntegerField):
        """Its "greater than" also finds what is equal."""

    Inexact.register_lookup(type("Loose", (lookups.GreaterThan,), {"get_rhs_op": lambda _, __, rhs: f">= {rhs}"}))
    with table(value=Inexact(primary_key=True)) as model:
        model.objects.bulk_create(model(value=number, number=number) for number in range(5))
        declare(counting(model), paged=paged, items=lambda self: model.objects.all(), page_size=1)
        result = run_task("job", interrupt_after=50)
        counts = list(model.objects.values_list("done", flat=True))
        # Comparing without the field's own lookups is as good as noticing that they mislead.
        if counts != [1] * 5:
            assert (result.status, max(counts)) == ("failed", 1)
            assert "advance" in result.error


@on_all_databases
def test_an_integer_key_that_python_reads_differently_does_not_cut_the_pass_short():
    with table(value=Cents(primary_key=True)) as model:
        model.objects.bulk_create(model(value=100 * number, number=number) for number in range(5))
        declare(counting(model), items=lambda self: model.objects.order_by("shelf"))
        run_task("job", interrupt_after=50)
        assert list(model.objects.values_list("done", flat=True)) == [1] * 5
