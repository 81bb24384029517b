"""One fetched page of a feed, and what the cursor must remember when the source repeats a key.

The first item with a key is handled. An exact copy of it is passed over. A different item with the same key is
quarantined, because only a person can tell a second item from an edit of one that has been handled.

Two things make a resumed run agree with an uninterrupted one. The cursor carries fingerprints of recent items, so that
they are recognised if they come again. And fetch() is not given a key that occurs in several places, since the source
might go on from any of them: the cursor keeps the last key that was not repeated.
"""

import json
import reprlib
from base64 import b64encode
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from hashlib import blake2b
from itertools import groupby
from typing import Any, NamedTuple

from maintenance.rules.progress import Position

REMEMBERED = 100  # How many recent items the stored cursor recognises.
_HASH_LENGTH = 8


def _hash(text: str) -> str:
    return b64encode(blake2b(text.encode(), digest_size=6).digest()).decode()


def key_hash(key: Any) -> str:
    return _hash(json.dumps(key))


@dataclass
class Entry:
    key: Any
    payload: str  # The item as JSON, so that neither a handler nor a rolled-back page can change it.
    error: Exception | None = None  # Why the item is quarantined instead of handled.
    is_repeat: bool = False

    def __post_init__(self) -> None:
        self.key_hash = key_hash(self.key)
        self.fingerprint = self.key_hash + _hash(self.payload)

    def reject_as_repeat(self, problem: str = "An earlier item had the same key, {}, and other contents.") -> None:
        advice = "Retry this item to handle it, or dismiss it. Make key() unique, and return items oldest first."
        self.is_repeat = True
        self.error = self.error or ValueError(f"{problem.format(reprlib.repr(self.key))} {advice}")


def has_numeric_keys(entries: list[Entry]) -> bool:
    return all(isinstance(entry.key, int | float) for entry in entries)


class Bookmark(NamedTuple):
    """What a feed keeps in Position.exact. Fingerprints are joined by spaces, oldest first."""

    fetch_after: Any = None
    largest_page: int = 0
    recent: str = ""  # The fingerprints of the last items that had a new key.
    repeats: str = ""  # The fingerprints of items whose key is repeated.
    item: str = ""  # The fingerprint of the item at this position.

    @classmethod
    def of(cls, position: Position | None) -> "Bookmark":
        if position is None:
            return cls()
        # A cursor from an earlier release holds only a key. Its hash alone matches any item with that key.
        return cls(*position.exact) if position.exact else cls(position.key, recent=key_hash(position.key))


class Seen:
    """The items that a feed has moved past, as far as they are remembered."""

    def __init__(self) -> None:
        self.fingerprints: set[str] = set()
        self.key_hashes: set[str] = set()

    def add(self, fingerprints: list[str]) -> None:
        self.fingerprints.update(fingerprints)
        self.key_hashes.update(each[:_HASH_LENGTH] for each in fingerprints)

    def has_item(self, entry: Entry) -> bool:
        return entry.fingerprint in self.fingerprints or entry.key_hash in self.fingerprints


class Page:
    """`waiting` lists the entries to handle or quarantine. Copies of earlier items are left out of it."""

    def __init__(self, entries: list[Entry], start: Bookmark, seen: Seen) -> None:
        # Numbers have an order that can be enforced. Any other key is opaque.
        self._numeric = has_numeric_keys(entries)
        self.entries = sorted(entries, key=lambda entry: entry.key) if self._numeric else entries
        self._start = start
        self._recent, self._repeats = start.recent.split(), start.repeats.split()
        self._offsets = self._find_waiting(seen)  # Where each waiting entry stands in `entries`.
        self.waiting = [self.entries[offset] for offset in self._offsets]
        self.index = {entry.fingerprint: index for index, entry in enumerate(self.waiting)}
        self._new = [offset for offset in self._offsets if not self.entries[offset].is_repeat]

        ambiguous = self._ambiguous_keys(entries, seen)
        self._resumable = [offset for offset in range(len(entries)) if self._can_fetch_after(offset, ambiguous)]
        # Each of these fingerprints is stored with the cursor from the given offset on.
        self._repeated = [
            (0 if seen.has_item(entry) else offset, entry.fingerprint)
            for offset, entry in enumerate(self.entries)
            if entry.is_repeat or entry.key_hash in ambiguous
        ]

    def position(self, index: int) -> Position:
        """Return the cursor that follows a waiting entry, and any copies that come straight after that entry."""
        passed = (self._offsets[index + 1] if index + 1 < len(self._offsets) else len(self.entries)) - 1
        resumable, new = bisect_right(self._resumable, passed), bisect_right(self._new, passed)
        recent = [self.entries[offset].fingerprint for offset in self._new[max(new - REMEMBERED, 0) : new]]
        repeated = [fingerprint for offset, fingerprint in self._repeated if offset <= passed]
        repeats = [*dict.fromkeys(reversed(self._repeats + repeated))][: REMEMBERED + len(repeated)]
        bookmark = Bookmark(
            fetch_after=self.entries[self._resumable[resumable - 1]].key if resumable else self._start.fetch_after,
            largest_page=self._start.largest_page,
            recent=" ".join((self._recent + recent)[-REMEMBERED:]),
            repeats=" ".join(reversed(repeats)),
            item=self.waiting[index].fingerprint,
        )
        return Position(self.entries[passed].key, list(bookmark))

    def _find_waiting(self, seen: Seen) -> list[int]:
        offsets, in_page, after = [], Seen(), self._start.fetch_after
        for offset in range(self._overlap(), len(self.entries)):
            entry = self.entries[offset]
            if seen.has_item(entry) or in_page.has_item(entry):
                continue
            if entry.key_hash in seen.key_hashes or entry.key_hash in in_page.key_hashes:
                entry.reject_as_repeat()
            elif self._numeric and isinstance(after, int | float) and entry.key <= after:
                entry.reject_as_repeat("The key {} came after the cursor had passed it, so it may be a repeat.")
            in_page.add([entry.fingerprint])
            offsets.append(offset)
        return offsets

    def _overlap(self) -> int:
        """Count the leading entries that are too old to be remembered, if the source repeats a long history."""
        if not self._recent or (len(self._recent) < REMEMBERED and len(self._recent[0]) > _HASH_LENGTH):
            return 0  # The cursor remembers every item that the feed has ever had.
        recent = {fingerprint[:_HASH_LENGTH] for fingerprint in self._recent}
        offsets = [offset for offset, entry in enumerate(self.entries) if entry.key_hash in recent]
        return offsets[0] if 2 * len(offsets) > len(recent) else 0

    def _ambiguous_keys(self, as_fetched: list[Entry], seen: Seen) -> set[str]:
        """Return the hashes of the keys that the source has in separate places."""
        if not self._offsets:
            return set()
        places = Counter(key for key, _ in groupby(entry.key_hash for entry in as_fetched))
        came_again = {entry.key_hash for entry in self.entries[self._offsets[0] :]} & seen.key_hashes
        return came_again | {key for key, count in places.items() if count > 1}

    def _can_fetch_after(self, offset: int, ambiguous: set[str]) -> bool:
        entry, after = self.entries[offset], self._start.fetch_after
        if offset + 1 < len(self.entries) and self.entries[offset + 1].key == entry.key:
            return False
        if self._numeric and isinstance(after, int | float) and entry.key <= after:
            return False
        return entry.key_hash not in ambiguous
