"""The ledger of failed items."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import QuerySet

from maintenance import text
from maintenance.models import FailedItem
from maintenance.rules import waits
from maintenance.rules.options import Limits
from maintenance.store import clock, database


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True)
class Ref:
    """Enough to find an item again."""

    key: str
    payload: str
    model: str = ""

    @property
    def digest(self) -> str:
        return digest(self.key)


def entries(name: str) -> QuerySet[FailedItem]:
    return FailedItem.objects.using(database.alias()).filter(task=name)


def new_entry(name: str, ref: Ref) -> FailedItem:
    return FailedItem(task=name, digest=ref.digest, key=text.line(ref.key), model=ref.model, payload=ref.payload)


def among(name: str, model: str, digests: Collection[str]) -> set[str]:
    return set(entries(name).filter(model=model, digest__in=digests).values_list("digest", flat=True))


def next_retry(name: str, fence: int) -> FailedItem | None:
    """The longest-waiting entry whose retry has come, and which this run has not tried."""
    return entries(name).filter(retry_at__lte=clock.now()).exclude(fence=fence).order_by("retry_at").first()


def record(entry: FailedItem, error: BaseException, limits: Limits, fence: int, *, charge: bool) -> None:
    now = clock.now()
    # quarantine_after counts from the first failure that was the item's own.
    if not entry.tries or (charge and not entry.attempts):
        entry.first_failed = now
    entry.tries += 1
    entry.attempts += charge
    entry.last_failed, entry.fence = now, fence
    entry.retry_at = now + waits.retry_delay(limits.retry_delay, entry.tries)
    entry.error, entry.traceback = text.describe(error), text.trace(error)
    if entry.pk is None:  # since items() changed to another model, an entry of the old one may have this key
        same_key = entries(entry.task).filter(digest=entry.digest).exclude(model=entry.model)
        same_key.update(digest=digest(f"{entry.digest} {now}"))
    entry.save(using=database.alias())


def is_exhausted(entry: FailedItem, limits: Limits) -> bool:
    too_often = limits.max_attempts is not None and entry.attempts >= limits.max_attempts
    too_long = limits.quarantine_after is not None and entry.last_failed - entry.first_failed >= limits.quarantine_after
    return entry.attempts > 0 and (too_often or too_long)


def release(chosen: QuerySet[FailedItem]) -> int:
    """Make these entries due for a retry, with all their attempts restored."""
    return chosen.update(attempts=0, tries=0, retry_at=clock.now())
