"""The one place that sees every delete which a purge makes, also inside the site's own code.

Every delete() of an instance or a QuerySet ends in Collector.delete(). Django has no signal there that covers rows
which it does not load, so the method is wrapped when a process first runs a purge. Outside a purge it is unchanged.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any

from django.db import connections, transaction
from django.db.models import Model
from django.db.models.deletion import Collector

from maintenance import compat
from maintenance.batch.deleting import files, relations
from maintenance.batch.deleting.relations import Action
from maintenance.run.active import ActiveRun

Deleted = tuple[int, dict[str, int]]  # What delete() returns.
Wrapper = Callable[[Any, Callable[[], Deleted]], Deleted]  # It is given a Collector, and a function that deletes.

_wrappers: ContextVar[tuple[Wrapper, ...]] = ContextVar("delete_wrappers", default=())


@contextmanager
def around_deletes(wrapper: Wrapper) -> Iterator[None]:
    _install()
    token = _wrappers.set((wrapper, *_wrappers.get()))
    try:
        yield
    finally:
        _wrappers.reset(token)


@contextmanager
def recorded(run: ActiveRun, *, delete_files: bool) -> Iterator[None]:
    """Add the rows that are deleted inside the block to the run's counts, and note their files if asked to."""
    records: list[_Record] = []

    def record(collector: Any, delete: Callable[[], Deleted]) -> Deleted:
        by_database = deleted_by_database(collector)
        if delete_files:
            files.note(run, collector, by_database)
        deleted = delete()
        counts = dict(deleted[1])
        for model, keys in by_database.items():
            proxies = [each for each in _models(collector) - {model} if relations.concrete(each) is model]
            counts[model._meta.label] = len(keys) - sum(counts.get(each._meta.label, 0) for each in proxies)
        records.append(_Record(collector.using, counts))
        return deleted

    with around_deletes(record):
        yield
    kept = {each for alias in {each.alias for each in records} for each in compat.callback_ids(connections[alias])}
    for each in records:
        if each.committed or id(each) in kept:
            run.effects.add_deletes(each.counts)


class _Record:
    """The counts of one delete. It is an on_commit callback, so Django drops it if a savepoint is rolled back."""

    def __init__(self, alias: str, counts: dict[str, int]) -> None:
        self.alias, self.counts, self.committed = alias, counts, False
        transaction.on_commit(self, using=alias)

    def __call__(self) -> None:
        self.committed = True


def collected_keys(collector: Any, model: type[Model]) -> set[Any]:
    """Return the keys of the rows of this concrete model that Django itself is about to delete."""
    keys = {row.pk for each, rows in collector.data.items() if relations.concrete(each) is model for row in rows}
    for rows in collector.fast_deletes:
        if relations.concrete(rows.model) is model:
            keys.update(rows.values_list("pk", flat=True))
    return keys


def deleted_by_database(collector: Any) -> dict[type[Model], set[Any]]:
    """For each model that DB_CASCADE will reach, return the keys of all its rows that are about to go."""
    found: dict[type[Model], set[Any]] = defaultdict(set)
    for relation, keys in database_cascades(collector):
        if relation.action is Action.DELETE:
            found[relations.concrete(relation.model)].update(keys)
    return {model: keys | collected_keys(collector, model) for model, keys in found.items()}


def database_cascades(collector: Any, limit: int | None = None) -> Iterator[tuple[relations.Relation, list[Any]]]:
    """Yield the keys of the rows that the database will delete or update by itself, at most `limit` at a time."""
    seen: dict[type[Model], set[Any]] = defaultdict(set)
    for model in map(relations.concrete, _models(collector)):
        if relations.of(model, in_database=True):
            seen[model] = collected_keys(collector, model)
    waiting = [(model, list(keys)) for model, keys in seen.items()]
    while waiting:
        model, parents = waiting.pop()
        for relation in relations.of(model, in_database=True):
            for chunk in relations.chunks(parents):
                rows = relation.dependants_of(chunk, collector.using)
                if keys := list(rows.values_list("pk", flat=True)[:limit]):
                    yield relation, keys
                known = seen[relations.concrete(relation.model)]
                if relation.action is Action.DELETE and (new := [key for key in keys if key not in known]):
                    known.update(new)
                    waiting.append((relation.model, new))


def _models(collector: Any) -> set[type[Model]]:
    return {*collector.data, *(rows.model for rows in collector.fast_deletes)}


@cache
def _install() -> None:
    original = Collector.delete

    @wraps(original)
    def delete(collector: Collector) -> Deleted:
        call: Callable[[], Deleted] = partial(original, collector)
        for wrapper in _wrappers.get():
            call = partial(wrapper, collector, call)
        return call()

    Collector.delete = delete  # type: ignore[method-assign,assignment]
