"""Routes Django's own writes of a batch's items through their Watch.

Django has no signal between computing the values of a save() and writing them, and none at all for bulk_update(). So
five of its methods are wrapped, when a process first runs a batch. The wrappers go on the classes, because an
override on each item would travel with it into caches and queues. Outside a handler, they only call the original.
"""

from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any

from django.db.models import Model, QuerySet
from django.db.models.deletion import Collector

from maintenance import compat
from maintenance.batch.protection.row import Row
from maintenance.batch.protection.watch import Adopted, Watch, active, current
from maintenance.store import write_lock

Method = Callable[..., Any]


@cache
def install() -> None:
    _wrap(Model, compat.SAVE_UPDATE, _save)
    _wrap(Model, "refresh_from_db", _refresh_from_db)
    _wrap(QuerySet, "bulk_update", _bulk_update)
    _wrap(QuerySet, "select_for_update", _select_for_update)
    _wrap(Collector, "delete", _delete)


def _wrap(owner: type, name: str, wrapper: Method) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


def _save(original: Method, item: Model, table: Any, using: str, pk: Any, values: list[Any], *rest: Any) -> Any:
    """The UPDATE of one table in save(). By now the model's own save(), pre_save receivers and fields have run."""
    watch, saves = _watched([item], using)
    if not watch:
        return original(item, table, using, pk, values, *rest)

    def write(allowed: Adopted) -> Any:
        if not allowed:
            return compat.SAVE_UPDATED
        adopted = allowed[id(item)]
        now = [
            (each[0], each[1], each[0].pre_save(item, False)) if each[0].attname in adopted else each for each in values
        ]
        return original(item, table, using, pk, now, *rest)

    return watch.save(saves, [field.attname for field, _, _ in values], write)


def _bulk_update(original: Method, queryset: Any, objs: Iterable[Model], fields: Any, *args: Any, **kwargs: Any) -> Any:
    if not active:
        return original(queryset, objs, fields, *args, **kwargs)
    objs, fields = list(objs), list(fields or ())
    watch, saves = _watched(objs, compat.write_alias(queryset))
    if not watch:
        return original(queryset, objs, fields, *args, **kwargs)

    def write(allowed: Adopted) -> Any:
        skipped = {id(instance) for _, instance in saves} - allowed.keys()
        return original(queryset, [each for each in objs if id(each) not in skipped], fields, *args, **kwargs)

    names = [name for name, field in watch.table.fields.items() if name in fields or field.name in fields]
    return watch.save(saves, names, write)


def _delete(original: Method, collector: Any) -> Any:
    """Every delete() of an instance or a QuerySet ends here, before any signal is sent."""
    watch = current.get() or _watched([collector.origin], collector.using)[0]
    if not watch or collector.using != watch.table.alias:
        return original(collector)
    table, watched = watch.table, list(watch.rows.values())
    loaded = {each.pk for model, found in collector.data.items() if table.has_model(model) for each in found}
    unloaded = [each for each in collector.fast_deletes if table.has_model(each.model)]
    keys = table.among(unloaded, [row.key for row in watched])
    if not (rows := [row for row in watched if row.pk in loaded or str(row.key) in keys]):
        return original(collector)
    with watch.deleting(rows):
        return original(collector)


def _refresh_from_db(original: Method, item: Model, using: Any = None, fields: Any = None, *a: Any, **kw: Any) -> Any:
    """Reading a deferred field comes here too."""
    original(item, using, fields, *a, **kw)
    watch, saves = _watched([item], using)
    if watch and watch.has(item):
        own = watch.table.fields
        saves[0][0].note_refreshed(
            [name for name in own if fields is None or name in fields or own[name].name in fields]
        )


def _select_for_update(original: Method, queryset: Any, *args: Any, **kwargs: Any) -> Any:
    """SQLite has no row locks, so there a handler that asks for one gets the write lock of the whole database."""
    locking = original(queryset, *args, **kwargs)
    write_lock.take_now(locking)
    if (watch := current.get()) and watch.table.shares_rows_with(locking.model):
        watch.handler_locks = True
    return locking


def _watched(instances: list[Any], using: str | None) -> tuple[Watch | None, list[tuple[Row, Any]]]:
    """Find the instances that stand for a handler's items, each with its row. In another database they do not."""
    for watch in list(active):
        models = [each for each in instances if isinstance(each, Model)] if using in (None, watch.table.alias) else []
        if found := [(row, each) for each in models if (row := watch.row_of(each))]:
            return watch, found
    return None, []
