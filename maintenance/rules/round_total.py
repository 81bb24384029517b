"""The running total of a task's jobs, which the brake judges as if it were one pass.

A rule that is mistyped can take a little from each of a thousand tenants, so that no job looks large by itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from maintenance.rules.brake import Figures, Passes, share_of

_TABLES_NAMED = 8
_OTHER_TABLES = ""


@dataclass(frozen=True, kw_only=True)
class RoundTotal:
    began: float = 0.0
    passes: Passes = field(default_factory=Passes)  # The totals of earlier rounds.
    items: int = 0  # What the jobs were allowed without approval.
    rows: int = 0  # The same with dependants, as far as those were counted.
    approved: int = 0
    # For each table, the items taken from it and its size before that, if it was measured. Jobs may share a table.
    tables: Mapping[str, tuple[int, int | None]] = field(default_factory=dict)
    held: bool = False  # Whether the total has stopped a job.

    def next_round(self, now: float) -> "RoundTotal":
        """A round that was stopped and never approved is no yardstick for later ones."""
        size = 0 if self.held and not self.approved else self.items + self.approved
        return RoundTotal(began=now, passes=self.passes.added(size, now))

    def is_measured(self, table: str) -> bool:
        return self.tables.get(table, (0, None))[1] is not None

    def plus(self, items: int, rows: int, table: str, table_size: int | None) -> "RoundTotal":
        """Add a job's items. `table_size` is the table's present size, which lacks what earlier jobs have deleted."""
        taken, size = self.tables.get(table, (0, None))
        if size is None and table_size is not None:
            size = table_size + taken
        tables = {**self.tables, table: (taken + items, size)}
        return replace(self, items=self.items + items, rows=self.rows + rows, tables=tables)

    def figures(self) -> Figures:
        """The share is that of the tables which were measured."""
        taken, size = _sums(self.tables)
        return Figures(self.items, share_of(taken, size or None), self.rows)

    def bounded(self) -> "RoundTotal":
        """Each tenant has a table of its own, so all but the latest few tables are added up under one name."""
        named = [table for table in self.tables if table != _OTHER_TABLES][-_TABLES_NAMED:]
        others = _sums({table: counts for table, counts in self.tables.items() if table not in named})
        return replace(self, tables={_OTHER_TABLES: others, **{table: self.tables[table] for table in named}})


def _sums(tables: Mapping[str, tuple[int, int | None]]) -> tuple[int, int]:
    measured = [(taken, size) for taken, size in tables.values() if size is not None]
    return sum(taken for taken, _size in measured), sum(size for _taken, size in measured)
