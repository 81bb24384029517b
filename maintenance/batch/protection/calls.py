"""Calls a handler so that it gets fresh items and undoes no visitor's write."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from maintenance.batch.protection import hooks
from maintenance.batch.protection.table import Table
from maintenance.batch.protection.watch import Policy, Watch, protect
from maintenance.batch.sources.base import Handler, ItemLeft
from maintenance.batch.sources.queryset import QuerySetSource

TRIES = 3  # in one run, for an item that visitors keep changing. After those it waits among the failed items


class ProtectedCalls:
    def __init__(self, source: QuerySetSource, *, atomic: bool, paged: bool) -> None:
        hooks.install()
        self._source, self._atomic, self._paged = source, atomic, paged
        self._table = Table(source.matching(retry=False)[0], source.keyset)

    def read_again(self, items: Sequence[Any], *, retry: bool) -> list[Any]:
        return self._source.read_again([*map(self._source.keyset.exact_key, items)], retry=retry)

    def call(self, handler: Handler, items: Sequence[Any], *, retry: bool, last_try: bool = False) -> int:
        """Return how many of the items were handled. Raises WriteConflict if a write had to be refused."""
        done = 0
        for tries in range(1, TRIES + 1):
            if not items:
                break
            policy = self._policy(len(items), last_try=last_try or tries == TRIES)
            watch = Watch(self._table, items, self._source.matching(retry=retry), policy)
            with protect(watch):
                handler(items)
            done, items = done + len(items) - len(watch.skipped), []
            with suppress(ItemLeft):
                items = self._source.read_again([row.key for row in watch.skipped], retry=retry)
        return done

    def _policy(self, count: int, *, last_try: bool) -> Policy:
        # On its last try, a page of one busy row accepts edits to other fields, or it might never be done.
        strict = self._paged and not last_try
        # A model with parents is saved in several statements, so its save cannot be left out halfway.
        skips = strict and count > 1 and not self._table.meta.concrete_model._meta.parents
        return Policy(
            atomic=self._atomic,
            any_edit_conflicts=strict and self._atomic,
            skips_conflicts=skips and not self._atomic,
        )
