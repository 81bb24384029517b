"""The orphan files that a pass has found, kept in the key-value table so that its later runs need not look again.

A listing is only a cache. Without it, a run lists the folder again and goes on after its cursor.
"""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from maintenance.store import key_values
from maintenance.store.key_values import Kind

_PAGE = 1000


@dataclass
class Listing:
    """Sorted names, in pages that are read when they are needed."""

    task: str
    token: str  # It names the pass, so that a listing which an earlier pass left behind is not used.
    files_in_folder: int
    size: int
    last_names: list[str]  # The last name of each page.
    _pages: dict[int, str] = field(default_factory=dict)  # As JSON, which takes half the memory of a list.

    @classmethod
    def of(cls, task: str, token: str, files_in_folder: int, names: Iterable[str]) -> "Listing":
        listing, rest = cls(task, token, files_in_folder, 0, []), iter(names)
        while page := list(islice(rest, _PAGE)):
            listing._pages[len(listing.last_names)] = json.dumps(page)
            listing.last_names.append(page[-1])
            listing.size += len(page)
        return listing

    @classmethod
    def read(cls, task: str, token: str) -> "Listing | None":
        known = key_values.get(Kind.LISTING, token, task)
        return cls(task, token, *known.value) if known else None

    def writes(self) -> Iterator[Callable[[], object]]:
        """Yield the short writes that store it. The listing can be read only after the last of them."""
        yield partial(forget, self.task)
        for number in self._pages:
            yield partial(key_values.put, Kind.LISTING, self._page(number), f"{self.token} {number}", self.task)
        summary = [self.files_in_folder, self.size, self.last_names]
        yield partial(key_values.put, Kind.LISTING, summary, self.token, self.task)

    def after(self, name: str, skip: int = 0) -> Iterator[str]:
        """Yield the names that sort after this one, except for the first `skip` of them."""
        first, start = divmod(self.size - self.count_after(name) + skip, _PAGE)
        for number in range(first, len(self.last_names)):
            yield from self._page(number)[start if number == first else 0 :]

    def count_after(self, name: str) -> int:
        if (number := bisect_right(self.last_names, name)) == len(self.last_names):
            return 0
        return self.size - number * _PAGE - bisect_right(self._page(number), name)

    def _page(self, number: int) -> list[str]:
        if number not in self._pages:
            known = key_values.get(Kind.LISTING, f"{self.token} {number}", self.task)
            self._pages[number] = json.dumps(known.value if known else [])
        return list(json.loads(self._pages[number]))


def forget(task: str) -> None:
    key_values.rows().filter(kind=Kind.LISTING.value, task=task).delete()
