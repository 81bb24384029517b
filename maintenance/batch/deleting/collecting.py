"""Django's Collector, made to give up as soon as it has found more than fits in a short transaction."""

import math
from collections.abc import Container
from typing import Any

from django.db.models import CASCADE, Model, QuerySet
from django.db.models.deletion import Collector

from maintenance.batch.deleting import recording, relations
from maintenance.batch.deleting.relations import Action

# Work is measured in rows that Django loads and then deletes. Other rows cost about these shares of that.
UNLOADED, UPDATED = 0.1, 0.5
SHORT_TRANSACTION = 1000.0  # That takes about 50 ms.
DEEPEST = 50  # The Collector calls itself for each level, and would run out of stack after a few hundred.

Row = tuple[type[Model], Any]  # A concrete model and a primary key.


class TooLarge(Exception):
    """The rows have more dependants than fit in the transaction."""


class TooDeep(TooLarge):
    """The rows' dependants have more levels than the Collector can follow."""


class LeadsBack(TooLarge):
    """Deleting the rows would cascade to a row that must be spared for now."""


class LimitedCollector(Collector):
    """It also locks each dependant that it loads, so that no visitor moves one away or adds to it unseen."""

    def __init__(self, using: str, origin: Any, limit: float, spared: Container[Row] = ()) -> None:
        super().__init__(using, origin=origin)
        self.work, self._limit, self._spared, self._depth = 0.0, limit, spared, 0

    def collect(self, objs: Any, *args: Any, **kwargs: Any) -> None:
        # The dependants along a generic relation are the only ones that do not come from related_objects().
        if isinstance(objs, QuerySet) and "source_attr" not in kwargs:
            objs = self._counted(objs, UNLOADED) if self.can_fast_delete(objs) else self._sliced(locked(objs))
        if self._depth > DEEPEST and self._limit < math.inf:
            raise TooDeep
        self._depth += 1
        try:
            super().collect(objs, *args, **kwargs)
        finally:
            self._depth -= 1

    def related_objects(self, related_model: Any, related_fields: Any, objs: Any) -> Any:
        rows, field = super().related_objects(related_model, related_fields, objs), related_fields[0]
        if self.can_fast_delete(related_model, from_field=field):
            return self._counted(rows, UNLOADED)
        if getattr(field.remote_field.on_delete, "lazy_sub_objs", False):
            return self._counted(rows, UPDATED)
        return self._sliced(locked(rows) if field.remote_field.on_delete is CASCADE else rows)

    def add(self, objs: Any, *args: Any, **kwargs: Any) -> Any:
        self.charge(len(objs))
        if objs and self._spared:
            self._refuse_spared(type(objs[0]), (row.pk for row in objs))
        return super().add(objs, *args, **kwargs)

    def add_restricted_objects(self, field: Any, objs: Any) -> None:
        self.charge(len(objs))
        super().add_restricted_objects(field, objs)

    def add_field_update(self, field: Any, value: Any, objs: Any) -> None:
        if objs.query.is_sliced:
            self.charge(len(objs))
        super().add_field_update(field, value, objs)

    def delete(self) -> recording.Deleted:
        """Rows that the database deletes or updates by itself lengthen the transaction too."""
        for relation, keys in recording.database_cascades(self, self._room(UPDATED)):
            self.charge(len(keys) * UPDATED)
            if relation.action is Action.DELETE:
                self._refuse_spared(relation.model, keys)
        return super().delete()

    def charge(self, work: float) -> None:
        self.work += work
        if self.work > self._limit:
            raise TooLarge

    def _room(self, cost: float) -> int | None:
        """Return a number of rows that is sure to exceed the limit, so that a slice never hides a row silently."""
        return None if self._limit == math.inf else int((self._limit - self.work) / cost) + 2

    def _sliced(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.order_by()[: self._room(1)]

    def _counted(self, rows: QuerySet[Any], cost: float) -> QuerySet[Any]:
        if self._limit < math.inf:
            self.charge(rows.order_by()[: self._room(cost)].count() * cost)
        return rows

    def _refuse_spared(self, model: type[Model], keys: Any) -> None:
        model = relations.concrete(model)
        if any((model, key) in self._spared for key in keys):
            raise LeadsBack


def locked(rows: QuerySet[Any]) -> QuerySet[Any]:
    """A base manager may join or group, and PostgreSQL cannot lock such a query."""
    query = rows.query
    return rows if query.select_related or query.annotations or query.distinct else rows.select_for_update()
