"""Decides which files are referred to by a row or by a field's default. A doubtful match counts as a reference."""

import posixpath
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Self
from urllib.parse import unquote

from django.db import DEFAULT_DB_ALIAS

from maintenance.batch.files import columns
from maintenance.batch.files.locations import Kind, Location, folded
from maintenance.batch.files.name_index import NameIndex
from maintenance.store import schemas

DEFAULT = ""  # This stands in for a database's alias where the reference is a field's default.
MOST_CHECKED = 10_000
_WORK_PER_CHECK = 4  # An answer is used for this many times as long as it took to get.
_SECONDS_FOR_SINGLE_CHECKS = 0.25


class Candidates:
    """Files of one storage. Each is taken out as soon as a reference to it is found."""

    def __init__(self, location: Location) -> None:
        self._location, self._index = location, NameIndex()
        self._has_endings = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._index.close()

    def __iter__(self) -> Iterator[str]:
        """Yield the names in sorted order."""
        return (name for _, name in self._index.in_order())

    def __len__(self) -> int:
        return len(self._index)

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self._index.add_key(f"address {folded(self._location.address(name))}", self._index.add(name))

    def search(
        self, check_in: Callable[[], None], found: Callable[[str, str], None] | None = None, first: str = ""
    ) -> None:
        """Take out each file that is in use, and pass `found` its name and the alias of the database that uses it.

        The database `first` is searched before the others. A database that cannot be read raises RunFailed.
        """

        def take(values: Iterable[str], location: Location | None, alias: str) -> None:
            for value in values:
                for name in self._take(value, location):
                    if found:
                        found(name, alias)

        fields = columns.all_file_fields()
        every_column = columns.find(fields)
        wanted = columns.endings(list(self)) if len(self) <= MOST_CHECKED else None
        per_tenant = {field for field in fields if _follows_tenant(field.storage)}
        for field in fields:
            take(_defaults(field), None if field in per_tenant else Location(field.storage), DEFAULT)
        for column in sorted(every_column, key=lambda each: each.alias != first):
            if not self:
                return
            with columns.entered(column):
                # A row that all tenants share does not tell in which tenant's folder its file was saved.
                unknown = column.field in per_tenant and not (column.schema and column.alias == DEFAULT_DB_ALIAS)
                location = None if unknown else Location(column.field.storage)
                take(columns.read(column, wanted, check_in), location, column.alias)

    def _take(self, value: str, location: Location | None) -> list[str]:
        """Take out the files that a value may mean. It is a name at `location`, or at an unknown place."""
        taken, own = [], self._location
        if location and location.kind is own.kind is not Kind.UNKNOWN:
            taken = [name for address in location.addresses_used(value) for name in self._take_address(address)]
        plain = unquote(value.partition("?")[0]).replace("\\", "/").strip()
        is_odd = plain != value or plain.startswith("/") or "://" in plain
        if is_odd or not location or Kind.UNKNOWN in (location.kind, own.kind):
            taken += [name for spelling in {value, plain} for name in self._take_by_ending(spelling)]
        return taken

    def _take_address(self, address: str) -> list[str]:
        location, alike = self._location, self._index.with_key(f"address {folded(address)}")
        return self._remove([each for each in alike if location.may_be_same(location.address(each[1]), address)])

    def _take_by_ending(self, value: str) -> list[str]:
        """Take out each file whose path differs from this one only by folders at the start of either."""
        if not self._has_endings:  # Most sites never need these keys.
            self._has_endings = True
            for name_id, name in self._index.in_order():
                for index, ending in enumerate(_endings(name)):
                    self._index.add_key(f"ending {ending}" if index else f"path {ending}", name_id)
        taken, endings = [], _endings(value)
        for key in (f"ending {endings[0]}", *(f"path {each}" for each in endings)):
            taken += self._remove(self._index.with_key(key))
            self._index.remove_key(key)  # Many files can share an ending, which would slow each later look-up.
        return taken

    def _remove(self, files: list[tuple[int, str]]) -> list[str]:
        for name_id, _ in files:
            self._index.remove(name_id)
        return [name for _, name in files]


class LastCheck:
    """Looks for references just before files are removed.

    A search reads whole tables, so a search for each file, or for each page, would take quadratic time. Instead, one
    search covers the next files too, and its answer is trusted for a time in proportion to what it cost.
    """

    def __init__(self, location: Location, check_in: Callable[[], None], first: str = "") -> None:
        self._location, self._check_in, self._first = location, check_in, first
        self._answers: dict[str, str | None] = {}
        self._trusted_until = 0.0
        self.cycle = 0.0  # The seconds that the last search took, plus those for which it is trusted.

    def user_of(self, name: str, upcoming: Callable[[], Iterable[str]]) -> str | None:
        """Return the alias of a database that refers to the file, or DEFAULT, or None if nothing refers to it."""
        if name not in self._answers or time.monotonic() > self._trusted_until:
            began, self._answers = time.monotonic(), {}
            answers: dict[str, str | None] = dict.fromkeys([name, *islice(upcoming(), MOST_CHECKED - 1)])
            with Candidates(self._location) as candidates:
                candidates.add(answers)
                candidates.search(self._check_in, answers.__setitem__, self._first)
            took = time.monotonic() - began
            self._answers, self.cycle = answers, took * (1 + _WORK_PER_CHECK)
            each_can_be_checked = took * len(answers) < _SECONDS_FOR_SINGLE_CHECKS
            self._trusted_until = 0.0 if each_can_be_checked else began + self.cycle
        return self._answers[name]


def _endings(name: str) -> list[str]:
    """For "a/b/c", return "a/b/c", "b/c" and "c"."""
    parts = folded(posixpath.normpath(name)).strip("/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _defaults(field: Any) -> list[str]:
    given = [field.get_default() if field.has_default() else None, getattr(field.db_default, "value", field.db_default)]
    return [str(each) for each in given if each and not isinstance(each, type)]


def _follows_tenant(storage: Any) -> bool:
    """Whether the storage has a folder for each django-tenants schema."""
    if not (tenant_connections := schemas.tenant_connections()):
        return False
    with schemas.restored(start_in_public=True):
        try:
            in_public = Location(storage).root
            for each in tenant_connections:
                each.set_schema("any_tenant")
            return Location(storage).root != in_public
        except Exception:  # The storage needs a real tenant to find its folder.
            return True
