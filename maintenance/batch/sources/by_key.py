"""Reads the rows of a QuerySet that have certain keys."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import QuerySet

from maintenance import compat
from maintenance.batch.sources.columns import parameter
from maintenance.batch.sources.keyset import Keyset


@dataclass(frozen=True)
class _Blank:
    """Stands in a query for one part of a key."""

    index: int


class ByKey:
    def __init__(self, rows: QuerySet[Any], keyset: Keyset) -> None:
        self._rows, self._keyset = rows, keyset

    def read(self, keys: list[list[Any]]) -> list[Any]:
        if len(keys) > 1 or not self._for_one_key:
            return list(self._rows.filter(self._keyset.among(keys)))
        compiler, sql, params = self._for_one_key
        filled = [parameter(keys[0][each.index]) if isinstance(each, _Blank) else each for each in params]
        return compat.fetch_compiled(self._rows, compiler, sql, filled)

    @cached_property
    def _for_one_key(self) -> tuple[Any, str, Any] | None:
        """Building and compiling the query for one item takes longer than running it, so that is done only once."""
        if not compat.fetches_plainly(self._rows):
            return None
        rows = self._rows.filter(self._keyset.among([[*map(_Blank, range(len(self._keyset.key)))]]))
        compiler = rows.query.get_compiler(rows.db)
        try:
            return compiler, *compiler.as_sql()
        except EmptyResultSet:
            return None
