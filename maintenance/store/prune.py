"""Keeps the history, the key-value table and the delivered alerts within their bounds."""

from collections.abc import Collection, Iterator
from typing import Any

from django.db.models import Case, Count, Min, Q, QuerySet, When

from maintenance import conf
from maintenance.store import clock, deliveries, history, key_values, outbox
from maintenance.store.key_values import Kind

DAY = 86400.0
MOST_FAILURES = 1000
MOST_ALERTS = 1000
ALERTS_KEPT = 30 * DAY
MOST_KEYS = 100_000  # The keys of observe() and notify(), for each task.
KEYS_KEPT = 400 * DAY  # A yearly task must still find what it observed.
_PAGE = 1000


def pages(channels: Collection[str]) -> Iterator[QuerySet[Any]]:
    """Pages of rows that are past their bounds. Delete each before asking for the next.

    `channels` are those still in use. The failures of any other are deleted.
    """
    for surplus in _surpluses(channels):
        while ids := list(surplus.values_list("pk", flat=True)[:_PAGE]):
            yield surplus.model.objects.using(surplus.db).filter(pk__in=ids)


def _surpluses(channels: Collection[str]) -> Iterator[QuerySet[Any]]:
    settings, now = conf.get(), clock.now()
    failed, too_old = history.WENT_WRONG, now - settings.KEEP_FAILURES
    counts = {"others": Count("pk", filter=~failed), "failures": Count("pk", filter=failed)}
    # A task's jobs share its bounds, however many there are.
    owner = Case(When(parent="", then="task"), default="parent")
    by_task = history.runs().values(owner=owner).annotate(**counts, oldest=Min("started", filter=failed))
    for row in by_task.filter(Q(others__gt=settings.KEEP_RUNS) | Q(failures__gt=MOST_FAILURES) | Q(oldest__lt=too_old)):
        runs = history.of(row["owner"])
        yield _beyond(runs.exclude(failed), settings.KEEP_RUNS)
        yield _beyond(runs.filter(failed), MOST_FAILURES)
        yield runs.filter(failed, started__lt=too_old)
    delivered = outbox.alerts().filter(delivered__isnull=False)
    yield delivered.filter(delivered__lt=now - ALERTS_KEPT)
    yield _beyond(delivered, MOST_ALERTS)
    yield deliveries.failures().exclude(channel__in=channels)

    of_tasks = key_values.rows().filter(kind__in=[Kind.OBSERVED.value, Kind.NOTIFIED.value])
    yield key_values.rows().filter(kind=Kind.STALE.value, seen__lt=now - DAY)
    yield of_tasks.filter(seen__lt=now - KEYS_KEPT)
    for crowded in of_tasks.values("task").annotate(held=Count("pk")).filter(held__gt=MOST_KEYS):
        yield _beyond(of_tasks.filter(task=crowded["task"]), MOST_KEYS, by="seen")


def _beyond(rows: QuerySet[Any], keep: int, by: str = "pk") -> QuerySet[Any]:
    """All but the newest `keep` of these rows."""
    edge = list(rows.order_by(f"-{by}").values_list(by, flat=True)[keep : keep + 1])
    return rows.filter(**{f"{by}__lte": edge[0]}) if edge else rows.none()
