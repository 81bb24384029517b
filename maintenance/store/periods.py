"""Stores the period that a task is working on, and finds the open transactions that it must end before.

The period is a row of its own, because it is written when the task first reads it. That may be inside a transaction
which is then rolled back, and the workers of a split pass must agree on it. The state row says where the last finished
period ended, so a stored period is unfinished for as long as it starts there.
"""

import json
from collections.abc import Iterable
from datetime import tzinfo

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from maintenance import text
from maintenance.models import KeyValue
from maintenance.process import log
from maintenance.rules import periods, words
from maintenance.rules.periods import OpenTransaction, Period
from maintenance.rules.state import State
from maintenance.store import clock, database, key_values, ledger, outbox, vendors
from maintenance.store.key_values import Kind


def unfinished(name: str, since: float | None) -> Period | None:
    known = key_values.get(Kind.PERIOD, task=name)
    return Period(*known.value) if known and known.value[0] == since else None


def preview(name: str, state: State) -> Period:
    """Return about the period that a run would get now, and store nothing."""
    return unfinished(name, state.period_since) or propose(state.period_since, state.now)


def propose(
    since: float | None, began: float, transactions: Iterable[OpenTransaction] = (), *, in_test: bool = False
) -> Period:
    # Rows get their times from the database's clock or from a web host's, so the one that is behind counts.
    # A test's rows get theirs from this host. Whole seconds are used otherwise, so that a retry finds the same value.
    skew = clock.skew() if in_test else max(int(clock.skew()), 0)
    return periods.following(since, periods.safe_end(began - skew, transactions, in_test=in_test), _naive_zone())


@database.retry_on_conflict
def keep(name: str, period: Period, run_started: float) -> Period:
    """Store the period, unless another worker has stored one with the same start. Return the one that stands."""
    content = {"value": json.dumps(period), "seen": clock.now()}
    while (known := key_values.get(Kind.PERIOD, task=name)) is None or known.value[0] != period.since:
        if known is None:
            new = KeyValue(kind=Kind.PERIOD.value, task=name, digest=text.digest(""), **content)
            key_values.rows().bulk_create([new], ignore_conflicts=True)
        elif known.seen > run_started and (known.value[0] or 0.0) > (period.since or 0.0):
            return period  # This run was frozen and has lost its claim. Later runs have moved on.
        else:
            _row(name).filter(value=json.dumps(known.value)).update(**content)
    kept = Period(*known.value)
    # An item may have failed before its pass first read the period.
    ledger.entries(name).filter(until=None).update(since=kept.since, until=kept.until)
    return kept


def release(name: str) -> None:
    """Let the next run choose a later end for the unfinished period."""
    _row(name).delete()


def open_transactions(aliases: Iterable[str]) -> list[OpenTransaction]:
    found = []
    for alias in aliases:
        try:
            found += vendors.of(alias).open_transactions()
        except Exception as error:
            if alias == database.alias() or database.is_busy(error):
                raise
            # A task that needs this database fails by itself, and any other should go on.
            log.debug("The open transactions of %r are unknown: %s", alias, text.describe(error))
            found.append(OpenTransaction())
    return found


def report_long(task: str, transactions: Iterable[OpenTransaction]) -> None:
    """Give one notice when a forgotten transaction holds the task back, and one when the task stops waiting for it."""
    for each in transactions:
        if each.has_written and each.age >= periods.LONG_TRANSACTION:
            effect = (
                "Until it ends, the task sees no newer rows, so that it misses none of that transaction's."
                if each.is_waited_for
                else "The task no longer waits for it. If it commits, the task will miss the rows that it wrote."
            )
            message = f"A transaction of database session {each.session} has been open for {words.span(each.age)}."
            key = f"open transaction {each.session} {each.started} {each.is_waited_for}"
            outbox.notify(task, key, f"{message} {effect}")


def _row(name: str) -> QuerySet[KeyValue]:
    return key_values.rows().filter(kind=Kind.PERIOD.value, task=name)


def _naive_zone() -> tzinfo | None:
    return None if settings.USE_TZ else timezone.get_default_timezone()
