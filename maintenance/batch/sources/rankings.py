"""The rule of keep_newest(per=): which rows are not among the newest few of their group."""

from typing import Any, NamedTuple

from django.db import connections
from django.db.models import Q, QuerySet, TextField, Window
from django.db.models.functions import Cast, JSONArray, RowNumber

from maintenance import compat
from maintenance.batch.deleting import sizes
from maintenance.batch.sources import locking, queries
from maintenance.declare.batch import Purge


class Ranking(NamedTuple):
    groups: list[Any]  # Rows are in one group if they agree in all of these expressions, where NULL equals NULL.
    newest_first: list[Any]
    kept: int

    def surplus(self, rows: QuerySet[Any], among: Q) -> QuerySet[Any]:
        """Return the rows to delete, as far as can be told from only those that match `among`."""
        beyond = self.ranked(rows, among).filter(_rank__gt=self.kept)
        columns = sizes.key_columns(rows.model)  # Beside a window filter, Django cannot select a composite "pk".
        if len(columns) > 1 and not getattr(connections[rows.db].features, "supports_tuple_lookups", True):
            # Django would move the comparison into the subquery, where it would leave one row to rank.
            key = Cast(JSONArray(*columns), TextField())
            return self.ordered(rows.alias(_key=key).filter(_key__in=beyond.values_list(key)))
        return self.ordered(rows.filter(pk__in=beyond.values(*columns)))

    def ranked(self, rows: QuerySet[Any], among: Q) -> QuerySet[Any]:
        rank = Window(RowNumber(), partition_by=self.groups, order_by=self.newest_first)
        ranked: QuerySet[Any] = each_once(rows, among).annotate(_rank=rank).order_by()
        return ranked

    def ordered(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.order_by(*self.groups, *self.newest_first)


def each_once(rows: QuerySet[Any], among: Q | None = None) -> QuerySet[Any]:
    """Return the rows in a form that can be counted off, and that does not lock the rows which are kept."""
    rows = locking.unlocked(rows)
    if queries.has_joins(rows) or rows.query.distinct or rows.query.group_by:  # A join can repeat a row.
        table: QuerySet[Any] = rows.model._base_manager.using(compat.chosen_alias(rows))
        return table.filter(pk__in=rows.filter(among or Q()).values("pk"))
    return rows.filter(among or Q())


class GroupPurge(Purge):
    """A purge of all but the newest rows in each group. Define `candidates` in place of `items`."""

    ranking: Ranking

    def candidates(self) -> QuerySet[Any]:
        """The rows that are ranked, including those that are kept."""
        raise NotImplementedError

    def items(self) -> QuerySet[Any]:
        return self.ranking.surplus(self.candidates(), Q())
