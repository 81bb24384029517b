"""Follows some rows to everything that deleting them would reach, and keeps what it finds as a graph of keys.

The graph shows which rows are reached by several paths, and which roots a protected row holds back.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Count, FileField, Model

from maintenance.batch.deleting import relations, sizes
from maintenance.batch.deleting.relations import Action, Relation
from maintenance.batch.deleting.sizes import Deadline, TooMuch

MOST_ROWS = 200_000  # The graph keeps this many rows in memory at most.
# What a site's own on_delete function does is unknown, so the worst is assumed.
_DELETING = (Action.DELETE, Action.CUSTOM)

Node = int
Row = tuple[Any, ...]


class Table:
    """The rows of one model that were reached, and the columns that are read for each."""

    def __init__(self, model: type[Model], followed: Iterable[Relation], *, files: bool) -> None:
        self.model, self.nodes = model, dict[Any, Node]()
        self.relations = [each for each in followed if each.action is not Action.NOTHING]
        self.below: dict[Relation, Table] = {}  # Where each relation that deletes leads.
        self.file_fields = [each for each in model._meta.concrete_fields if files and isinstance(each, FileField)]
        self.parents = relations.parents(model)
        names = [name for each in (model, *self.parents) for name in sizes.key_columns(each)]
        names += [name for each in self.relations for name in _referred_columns(each)]
        self.columns = list(dict.fromkeys([*names, *(each.attname for each in self.file_fields)]))
        self.key = itemgetter(*range(len(sizes.key_columns(model))))

    @property
    def is_leaf(self) -> bool:
        return not (self.relations or self.parents or self.file_fields)

    def pick(self, row: Row, names: Iterable[str]) -> Row:
        return tuple(row[self.columns.index(name)] for name in names)


class _Referrers(NamedTuple):
    """Rows that refer to a node and get none of their own: either one row with its key, or only a number of them."""

    node: Node
    relation: Relation
    rows: int = 1
    key: Any = None


@dataclass
class Tally:
    free: list[Node]  # The roots that nothing protects.
    deletes: Counter[str] = field(default_factory=Counter)
    updates: Counter[str] = field(default_factory=Counter)
    files: int = 0
    blocked_by: set[str] = field(default_factory=set)


class Reach:
    def __init__(self, model: type[Model], alias: str, deadline: Deadline, *, files: bool) -> None:
        self._alias, self._deadline, self._with_files = alias, deadline, files
        self._tables: dict[tuple[type[Model], bool, bool], Table] = {}
        self._parent_tables: dict[
            type[Model], Table
        ] = {}  # Django follows no relation from a multi-table parent's row.
        self._paths = Counter([relations.concrete(model)])  # How many ways lead to the rows of each concrete model.
        self.root = self._plan(model)
        self.roots: dict[Node, Any] = {}  # The key of each root, in the order in which they were added.
        self.assumed: set[str] = set()  # The relations with an on_delete of the site's own that have led to rows.
        self._last_node = self._rows_read = 0
        self._children: dict[Node, list[Node]] = defaultdict(list)
        self._referrers: list[_Referrers] = []
        self._files: list[tuple[Node, str]] = []

    def add(self, roots: Sequence[Row]) -> None:
        """Follow these rows, which have the root table's columns. After TooMuch, the graph keeps what it found."""
        new = self._enter(self.root, roots)
        self._rows_read += len(new)
        self.roots |= {self.root.nodes[key]: key for key in map(self.root.key, roots)}
        waiting = deque([(self.root, new)])
        while waiting:
            table, rows = waiting.popleft()
            for relation in table.relations:
                for chunk in relations.chunks(rows):
                    if found := self._follow(relation, table, chunk):
                        waiting.append((table.below[relation], found))
        if self._rows_read >= MOST_ROWS:
            raise TooMuch

    def tally(self, roots: Sequence[Node], *, whole: bool) -> Tally:
        """Count what deleting these roots would do. Pass `whole` if they are all that the purge would delete.

        Otherwise a row that restricts another may belong to a root that was not reached, and is taken to go too.
        """
        deleted_from = {relations.concrete(table.model) for table in self._every_table()}
        guards = [
            each
            for each in self._referrers
            if each.relation.action is Action.PROTECT
            or (each.relation.action is Action.RESTRICT and (whole or _table_of(each) not in deleted_from))
        ]
        above = self._above(guards) if guards else {}
        held = _closure(
            [each.node for each in guards if each.key is None or _table_of(each) not in deleted_from], above
        )
        while True:
            tally = Tally([root for root in roots if root not in held])
            doomed, gone = _closure(tally.free, self._children), defaultdict[type[Model], set[Any]](set)
            for table in self._every_table():
                keys = gone[relations.concrete(table.model)]
                before = len(keys)
                keys.update(key for key, node in table.nodes.items() if node in doomed)
                tally.deletes[table.model._meta.label] += len(keys) - before
            staying = [each for each in guards if each.key not in gone[_table_of(each)]]
            if not (newly_held := [each.node for each in staying if each.node in doomed]):
                break
            self._deadline.check()
            held |= _closure(newly_held, above)
        tally.blocked_by = {each.relation.label for each in staying}
        tally.files = len({name for node, name in self._files if node in doomed})
        updated = set()
        for each in (each for each in self._referrers if each.node in doomed):
            if each.relation.action in _DELETING:
                tally.deletes[each.relation.model._meta.label] += each.rows
            elif each.relation.action is Action.SET and each.key is None:
                tally.updates[each.relation.label] += each.rows
            elif each.relation.action is Action.SET and each.key not in gone[_table_of(each)]:
                updated.add((each.relation.label, each.key))
        tally.updates.update(label for label, _key in updated)
        return tally

    def _plan(self, model: type[Model], way: Relation | None = None) -> Table:
        """Return the table for rows of this model that are reached this way, and plan all that lies below it."""
        in_database, from_parent = bool(way and way.in_database), bool(way and way.is_parent_link)
        if known := self._tables.get((model, in_database, from_parent)):
            return known
        followed = relations.of(model, in_database=in_database)
        if way and from_parent and len(model._meta.parents) == 1:
            # The relations that the model inherits have been followed from its parent's row.
            inherited = {each.field for each in relations.of(relations.concrete(way.parent))}
            followed = [each for each in followed if each.field not in inherited]
        table = self._tables[model, in_database, from_parent] = Table(model, followed, files=self._with_files)
        if in_database:
            table.parents = []
        for parent in table.parents:
            self._paths[parent] += 1
            self._parent_tables.setdefault(parent, Table(parent, (), files=False))
        for relation in table.relations:
            self._paths[relations.concrete(relation.model)] += relation.action is not Action.PROTECT
            if relation.action in _DELETING:
                table.below[relation] = self._plan(relation.model, relation)
        return table

    def _every_table(self) -> list[Table]:
        return [*self._tables.values(), *self._parent_tables.values()]

    def _follow(self, relation: Relation, table: Table, parents: list[Row]) -> list[Row]:
        """Note the rows that refer to these parents. Return the new ones among them, which must be followed in turn."""
        rows = relation.dependants_of([*map(table.key, parents)], self._alias)
        link, parent_of = (
            [each.attname for each in _referring_fields(relation)],
            _parent_finder(relation, table, parents),
        )
        below = table.below.get(relation)
        has_one_path = self._paths[relations.concrete(relation.model)] == 1
        if relation.action is Action.PROTECT or (has_one_path and (not below or below.is_leaf)):
            # These rows need no keys, so the database counts them, however many there are.
            counts = self._read(relation, rows.values_list(*link).annotate(maintenance_rows=Count("*")))
            self._referrers += [_Referrers(parent_of(row[:-1]), relation, row[-1]) for row in counts]
            return []
        referring = below or Table(relation.model, (), files=False)
        columns = list(dict.fromkeys([*referring.columns, *link]))
        found, places = self._read(relation, rows.values_list(*columns)), [*map(columns.index, link)]
        new = self._enter(below, found) if below else []
        for row in found:
            parent, key = parent_of(tuple(row[place] for place in places)), referring.key(row)
            if below:
                self._children[parent].append(below.nodes[key])
            else:
                self._referrers.append(_Referrers(parent, relation, key=key))
        return new

    def _read(self, relation: Relation, rows: Any) -> list[Row]:
        """A read that fills the graph may have been cut short, which add() then reports."""
        if (room := MOST_ROWS - self._rows_read) <= 0:
            raise TooMuch
        found = self._deadline.read(lambda: list(rows[:room]))
        self._rows_read += len(found)
        if found and relation.action is Action.CUSTOM:
            self.assumed.add(relation.label)
        return found

    def _enter(self, table: Table, rows: Iterable[Row]) -> list[Row]:
        """Give each row a node, and return the rows that had none."""
        new = [row for row in rows if self._add_node(table, table.key(row))]
        for row in new if table.parents or table.file_fields else ():
            node = table.nodes[table.key(row)]
            for parent in map(self._parent_tables.__getitem__, table.parents):
                self._add_node(parent, key := parent.key(table.pick(row, sizes.key_columns(parent.model))))
                self._children[node].append(parent.nodes[key])
            for each in table.file_fields:
                if (name := table.pick(row, [each.attname])[0]) and name != each.default:
                    self._files.append((node, name))
        return new

    def _add_node(self, table: Table, key: Any) -> bool:
        if is_new := key not in table.nodes:
            self._last_node += 1
            table.nodes[key] = self._last_node
        return is_new

    def _above(self, guards: Iterable[_Referrers]) -> dict[Node, list[Node]]:
        """Return, for each node, the nodes that must stay if it stays."""
        above = defaultdict(list)
        for parent, children in self._children.items():
            for child in children:
                above[child].append(parent)
        for each in guards:
            table = self._tables.get((each.relation.model, False, False))
            if table and each.key in table.nodes:
                above[table.nodes[each.key]].append(each.node)
        return above


def _closure(start: Iterable[Node], edges: Mapping[Node, list[Node]]) -> set[Node]:
    reached = set(start)
    waiting = list(reached)
    while waiting:
        for node in edges.get(waiting.pop(), ()):
            if node not in reached:
                reached.add(node)
                waiting.append(node)
    return reached


def _table_of(referrers: _Referrers) -> type[Model]:
    return relations.concrete(referrers.relation.model)


def _referring_fields(relation: Relation) -> Sequence[Any]:
    if relation.is_generic:
        return [relation.model._meta.get_field(relation.field.object_id_field_name)]
    return list(relation.field.local_related_fields)


def _referred_columns(relation: Relation) -> list[str]:
    if relation.is_generic:
        return sizes.key_columns(relation.parent)
    return [each.attname for each in relation.field.foreign_related_fields]


def _parent_finder(relation: Relation, table: Table, parents: list[Row]) -> Callable[[Row], Node]:
    """Return a function that finds the node of the parent to which these values of the referring columns point."""
    columns = _referred_columns(relation)
    nodes = {table.pick(row, columns): table.nodes[table.key(row)] for row in parents}
    # A generic relation may hold a number or a UUID as text, and MySQL matches text whatever its case.
    by_text = cache(lambda: {_as_text(values): node for values, node in nodes.items()})
    return lambda values: nodes.get(values) or by_text().get(_as_text(values)) or next(iter(nodes.values()))


def _as_text(values: Row) -> Row:
    return tuple(str(value).casefold() for value in values)
