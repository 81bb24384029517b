"""The ledger: the table of items that have failed, and that wait for a retry or for a person."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Case, F, Max, Q, QuerySet, When
from django.utils.translation import ngettext

from maintenance import text
from maintenance.models import FailedItem, Run, TaskState
from maintenance.rules import values, waits
from maintenance.rules.options import Limits
from maintenance.rules.result import Status
from maintenance.rules.run_times import RunTimes
from maintenance.store import charsets, clock, controls, database, outbox, turns

PAGE = 500
_KEYS_NAMED = 10
_POSTPONED = "Something else was using its rows, so it was left for later. This does not count as a failed attempt."
_OWED = "It has succeeded, but must still be handled for the later runs that it missed while it was failing."
_POSTPONED_FOR, _LONGEST_POSTPONEMENT = 5.0, 120.0


class ItemFault(Exception):
    """A failure that the package itself has found in an item. The ledger stores its cause."""

    cause = FailedItem.Cause.ERROR


@dataclass(frozen=True)
class Ref:
    """Enough to find an item again."""

    key: str
    payload: str
    model: str = ""
    by_payload: bool = False  # True if `key` alone does not identify the item.

    @property
    def digest(self) -> str:
        return text.digest(self.payload if self.by_payload else self.key)


def entries(name: str, *, with_jobs: bool = False) -> QuerySet[FailedItem]:
    return database.rows(FailedItem).filter(turns.with_jobs(name) if with_jobs else Q(task=name))


def new_entry(name: str, ref: Ref, times: RunTimes) -> FailedItem:
    entry = FailedItem(task=name, digest=ref.digest, key=text.line(ref.key), model=ref.model, payload=ref.payload)
    entry.scheduled_for, entry.last_success = times.scheduled_for, times.last_success or 0.0
    entry.since, entry.until = times.period or (None, None)
    return entry


def carry_on(entry: FailedItem, times: RunTimes) -> None:
    """Keep the entry of an item that has succeeded, because it is owed the later periods that passed over it."""
    now, (since, until) = clock.now(), times.period or (None, None)
    entries(entry.task).filter(pk=entry.pk).update(
        scheduled_for=times.scheduled_for,
        last_success=times.last_success or 0.0,
        since=since,
        until=until,
        first_failed=now,
        last_failed=now,
        retry_at=now,
        attempts=0,
        tries=0,
        postponements=0,
        fence=0,
        released_at=None,
        cause=FailedItem.Cause.POSTPONED,
        error=_OWED,
        traceback="",
    )


def success_before(entry: FailedItem) -> float | None:
    """Return the start of the last successful run that had ended when the item first failed, if the history has one."""
    runs = database.rows(Run).filter(task=entry.task, status=Status.SUCCEEDED.value)
    ended = runs.filter(started__lt=entry.first_failed - F("duration"))
    return ended.order_by("-started").values_list("started", flat=True).first()


def among(name: str, model: str, digests: Collection[str]) -> set[str]:
    """Return those of these digests that have an entry."""
    return set(entries(name).filter(model=model, digest__in=digests).values_list("digest", flat=True))


def next_retry(name: str, fence: int, leave_out: Q | None = None) -> FailedItem | None:
    """The longest-waiting entry whose retry has come, and which this run has not tried."""
    due = entries(name).filter(retry_at__lte=clock.now()).exclude(fence=fence)
    return due.exclude(leave_out or Q()).order_by("retry_at").first()


def page(chosen: QuerySet[FailedItem], after: int) -> list[FailedItem]:
    """Return the next entries without their errors, because a page of tracebacks can take megabytes in each run."""
    return list(chosen.filter(pk__gt=after).defer("error", "traceback").order_by("pk")[:PAGE])


def drop(name: str, ids: list[int], unfinished: dict[int, str]) -> None:
    """Remove entries whose items have left items(). One notice names the `unfinished`, which awaited a retry."""
    ids = list({*ids, *unfinished})
    for start in range(0, len(ids), PAGE):
        chosen = entries(name).filter(pk__in=ids[start : start + PAGE])
        # An entry is the only copy of a feed's item, so it is quarantined instead.
        chosen.filter(model="").update(retry_at=None, released_at=None)
        chosen.exclude(model="").delete()
    if count := len(unfinished):
        named = ", ".join(list(unfinished.values())[:_KEYS_NAMED]) + (", ..." if count > _KEYS_NAMED else "")
        message = ngettext(
            "%(n)d failed item will not be tried again, because it was deleted or "
            "the task no longer selects it: %(keys)s.",
            "%(n)d failed items will not be tried again, because they were deleted or "
            "the task no longer selects them: %(keys)s.",
            count,
        )
        outbox.add(name, "notice", message % {"n": count, "keys": named})


def record(
    entry: FailedItem, error: BaseException, limits: Limits, fence: int, *, charge: bool, final: bool = False
) -> None:
    """Store a failure. With `charge` it uses up one of the item's attempts. With `final` it quarantines the item."""
    now = clock.now()
    # quarantine_after counts from the first failure that was the item's own.
    if not entry.tries or (charge and not entry.attempts):
        entry.first_failed = now
    entry.tries += 1
    entry.attempts += charge
    entry.last_failed, entry.fence = now, fence
    entry.retry_at = None if final else now + waits.retry_delay(values.seconds(limits.retry_delay), entry.tries)
    entry.error, entry.traceback = text.describe(error), text.trace(error)
    entry.cause, entry.postponements = error.cause if isinstance(error, ItemFault) else FailedItem.Cause.ERROR, 0
    entry.released_at = None if final else entry.released_at
    _save(entry)


def refund(name: str, digests: Collection[str]) -> None:
    """Give these items their attempts back, because their failures turned out to be the start of an outage."""
    entries(name).filter(digest__in=digests, retry_at__isnull=False).update(attempts=0)


def postpone(entry: FailedItem, fence: int) -> None:
    """Schedule another try for an item that gave way to a visitor. The longer that goes on, the longer the wait."""
    now = clock.now()
    if entry.pk is None:
        entry.first_failed, entry.last_failed, entry.error = now, now, _POSTPONED
        entry.cause = FailedItem.Cause.POSTPONED
    entry.postponements += 1
    entry.retry_at = now + min(max(_POSTPONED_FOR, now - entry.last_failed), _LONGEST_POSTPONEMENT)
    entry.fence = fence
    _save(entry)


def most_postponements(name: str) -> int:
    """How often in a row the longest-waiting item has given way, or 0 if none is waiting for that reason."""
    return int(entries(name).filter(retry_at__isnull=False).aggregate(most=Max("postponements"))["most"] or 0)


def dismiss(chosen: QuerySet[FailedItem]) -> int:
    names = set(chosen.order_by().values_list("task", flat=True).distinct())
    count = chosen.delete()[0]
    controls.note_change(names)
    return count


def _save(entry: FailedItem) -> None:
    if entry.pk is None:
        # If items() has changed to another model, an entry for the old model may have the same key.
        same_key = entries(entry.task).filter(digest=entry.digest).exclude(model=entry.model)
        same_key.update(digest=text.digest(f"{entry.digest} {clock.now()}"))
    charsets.save(entry, "key", "error", "traceback")


def is_exhausted(entry: FailedItem, limits: Limits) -> bool:
    after = limits.quarantine_after
    too_often = limits.max_attempts is not None and entry.attempts >= limits.max_attempts
    too_long = after is not None and entry.last_failed - entry.first_failed >= values.seconds(after)
    return entry.attempts > 0 and (too_often or too_long)


def retry_now(chosen: QuerySet[FailedItem]) -> int:
    """Make these entries due for a retry, with all their attempts restored and their tasks' waits ended."""
    names = sorted(chosen.order_by().values_list("task", flat=True).distinct())
    # MySQL applies the assignments in order, so `released_at` must read `retry_at` before that is set.
    released_at = Case(When(retry_at=None, then=clock.now()), default=F("released_at"))
    count = chosen.update(released_at=released_at, attempts=0, tries=0, retry_at=clock.now())
    controls.note_change(names)
    idle = database.rows(TaskState).filter(lease_until=None).exclude(backoff_until=0, cooldown_until=0)
    for start in range(0, len(names), PAGE):
        idle.filter(name__in=names[start : start + PAGE]).update(
            backoff_until=0, cooldown_until=0, revision=F("revision") + 1
        )
        turns.put_in_line(names[start : start + PAGE])
    return count
