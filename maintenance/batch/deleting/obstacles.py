"""Finds the roots that PROTECT or RESTRICT keeps from being deleted, before anything in their trees is touched.

A root is a row of the purged model. The search only reads, and its memory does not grow with the number of dependants.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Exists, Model, OuterRef, QuerySet

from maintenance.batch.deleting import relations
from maintenance.batch.deleting.ancestors import roots_above
from maintenance.batch.deleting.relations import KEYS_PER_QUERY, Action, Relation, Tree

_LONG_CHAIN = 10  # After this many links of a RESTRICT chain, its rows are examined in bulk.
_LONG_SEARCH = 20  # After this many pages of one search, it pays to try a shorter way.
_ROWS_REMEMBERED = 20_000  # In cyclic data, this many rows are not searched again when another path leads to them.

_Rows = tuple[type[Model], QuerySet[Any]]


class _Restriction(NamedTuple):
    """A row that restricts a root's tree from outside. It goes when any one of `owners` is deleted."""

    owners: frozenset[Any]
    relation: str


@dataclass
class Plan:
    blocked: dict[Any, str] = field(default_factory=dict)  # For each root that must stay, the relation that holds it.
    # If some roots restrict others, these are all the roots involved, in groups that can be deleted one after another.
    groups: list[list[Any]] = field(default_factory=list)
    circle: list[Any] = field(default_factory=list)  # Roots that restrict each other. They go last, in one delete.


class Obstacles:
    def __init__(
        self, tree: Tree, alias: str, matching: Callable[[list[Any]], set[Any]], check_in: Callable[[], None]
    ) -> None:
        """`matching` returns those of some roots' keys that the purge may delete."""
        self._tree, self._alias, self._matching, self._check_in = tree, alias, matching, check_in
        self._blocked_ahead: dict[Any, str] = {}  # Roots outside the page that a chain has shown to be blocked.

    def plan(self, keys: Collection[Any]) -> Plan:
        blocked = self._blocked_ahead
        involved = self._follow_chains(keys, blocked)
        waiting_for: dict[Any, list[Any]] = defaultdict(list)
        for root, restrictions in involved.items():
            for owner in {owner for each in restrictions for owner in each.owners}:
                waiting_for[owner].append(root)
        doubtful = list(involved)
        while doubtful:
            root = doubtful.pop()
            lasting = (each.relation for each in involved[root] if all(owner in blocked for owner in each.owners))
            if root not in blocked and (relation := min(lasting, default="")):
                blocked[root] = relation
                doubtful += waiting_for[root]
        free = {root: restrictions for root, restrictions in involved.items() if root not in blocked}
        plan = Plan({key: blocked.pop(key) for key in keys if key in blocked})
        if any(free[key] for key in keys if key in free):
            plan.groups, plan.circle = _in_order(free, waiting_for)
        return plan

    def _follow_chains(self, keys: Collection[Any], blocked: dict[Any, str]) -> dict[Any, set[_Restriction]]:
        """Return the restrictions on these roots, and on every root that would have to go before them."""
        examined: dict[Any, set[_Restriction]] = {}
        involved: dict[Any, set[_Restriction]] = {}
        wanted, links = list(keys), 0
        while wanted:
            if new := [key for key in wanted if key not in examined and key not in blocked]:
                new += [key for key in self._neighbours(new[0]) if key not in examined] if links > _LONG_CHAIN else []
                for chunk in relations.chunks(new):
                    blocked |= self._protected(chunk)
                    examined |= self._restrictions([key for key in chunk if key not in blocked])
            involved |= {key: examined.get(key, set()) for key in wanted}
            owners = {owner for key in wanted for each in involved[key] for owner in each.owners}
            wanted, links = [owner for owner in owners if owner not in involved], links + 1
        return involved

    def _neighbours(self, key: Any) -> list[Any]:
        """The links of a chain mostly have neighbouring keys."""
        keys, half = self._table.values_list("pk", flat=True), KEYS_PER_QUERY // 2
        return [*keys.filter(pk__gt=key).order_by("pk")[:half], *keys.filter(pk__lt=key).order_by("-pk")[: half - 1]]

    def _protected(self, roots: list[Any]) -> dict[Any, str]:
        """Each find ends the search for those roots, so that a tree with many protected rows costs no more."""
        blocked: dict[Any, str] = {}
        while rest := {key for key in roots if key not in blocked}:
            pages: Counter[Relation] = Counter()
            for relation, rows in self._guarded(rest, Action.PROTECT):
                if pages[relation] == _LONG_SEARCH and (everywhere := self._all_protected()) is not None:
                    return blocked | {key: everywhere[key] for key in rest if key in everywhere}
                pages[relation] += 1
                same = {own.attname: OuterRef(target.attname) for own, target in relation.field.related_fields}
                protected = rows.filter(Exists(relation.referrers(self._alias).filter(**same)))
                keys = list(protected.values_list("pk", flat=True)[:KEYS_PER_QUERY])
                if found := rest & set().union(*self._above(relation.parent, keys).values()):
                    blocked |= dict.fromkeys(found, relation.label)
                    break
            else:
                break
        return blocked

    def _all_protected(self) -> dict[Any, str] | None:
        """Start from the protecting rows instead of the roots. Return None if there are too many of them."""
        blocked: dict[Any, str] = {}
        for relation in self._tree.with_action(Action.PROTECT):
            target = f"{relation.field.name}__pk"
            referrers = relation.referrers(self._alias).filter(**{f"{relation.field.name}__isnull": False})
            if len(keys := list(referrers.values_list(target, flat=True)[:_ROWS_REMEMBERED])) == _ROWS_REMEMBERED:
                return None
            for chunk in relations.chunks(set(keys)):
                for roots in self._above(relation.field.related_model, chunk).values():
                    blocked |= dict.fromkeys(roots, relation.label)
        return blocked

    def _restrictions(self, roots: list[Any]) -> dict[Any, set[_Restriction]]:
        found: dict[Any, set[_Restriction]] = {root: set() for root in roots}
        for relation, rows in self._guarded(roots, Action.RESTRICT):
            restricting = relation.dependants(rows)
            # Most restricting rows of a large tree belong to that tree, and the database can leave those out.
            for way in self._ways_up(relation.model) if len(roots) == 1 else ():
                restricting = restricting.exclude(**{way: roots[0]})
            for number, page in enumerate(self._pages(restricting, f"{relation.field.name}__pk")):
                if number == _LONG_SEARCH and (half := len(roots) // 2):
                    return self._restrictions(roots[:half]) | self._restrictions(roots[half:])
                owners = self._above(relation.model, [key for key, _ in page])
                holders = self._above(relation.field.related_model, {target for _, target in page})
                outside = {
                    (root, frozenset(owners[key]))
                    for key, target in page
                    for root in holders[target] - owners[key]
                    if root in found
                }
                candidates = {owner for _, each in outside for owner in each}
                deletable = set().union(*map(self._matching, relations.chunks(candidates)))
                for root, each in outside:
                    found[root].add(_Restriction(each & deletable, relation.label))
        return found

    def _ways_up(self, model: type[Model], levels: int = 3) -> Iterator[str]:
        """Yield lookups that lead from this model along cascading foreign keys to a root's primary key."""
        for relation in self._tree.with_action(Action.DELETE) if levels else ():
            if relation.model is model and not relation.is_generic and relation.field.related_model is relation.parent:
                if relation.parent is self._tree.root:
                    yield f"{relation.field.name}__pk"
                else:
                    yield from (f"{relation.field.name}__{way}" for way in self._ways_up(relation.parent, levels - 1))

    def _guarded(self, roots: Collection[Any], action: Action) -> Iterator[tuple[Relation, QuerySet[Any]]]:
        """Yield each relation with this action, together with rows of these roots' trees that it may guard."""
        worth_a_look = self._tree.leading_to({each.parent for each in self._tree.with_action(action)})
        if not (roots and worth_a_look):
            return
        seen = {(self._tree.root, key) for key in roots}
        path: list[Iterator[_Rows]] = [iter([(self._tree.root, self._table.filter(pk__in=roots))])]
        while path:
            if (step := next(path[-1], None)) is None:
                path.pop()
                continue
            self._check_in()
            model, rows = step
            yield from ((each, rows) for each in self._tree.models[model] if each.action is action)
            onward = [
                each for each in self._tree.models[model] if each.action is Action.DELETE and each.model in worth_a_look
            ]
            path.append(self._dependants(onward, rows, seen))

    def _dependants(self, onward: list[Relation], rows: QuerySet[Any], seen: set[Any]) -> Iterator[_Rows]:
        for relation in onward:
            model = relation.model
            for parents in self._pages(rows) if relation.needs_keys else [None]:
                keys = [key for (key,) in parents or ()]
                found = relation.dependants_of(keys, self._alias) if keys else relation.dependants(rows)
                if not self._tree.is_on_cycle(model):
                    # Many rows are left to the database, as a subquery.
                    if keys := list(found.values_list("pk", flat=True)[:KEYS_PER_QUERY]):
                        few = len(keys) < KEYS_PER_QUERY
                        yield model, relations.table(model, self._alias).filter(pk__in=keys) if few else found
                    continue
                for page in self._pages(found):
                    if new := {(model, key) for (key,) in page} - seen:
                        seen |= new
                        yield model, relations.table(model, self._alias).filter(pk__in=[key for _, key in new])
                        if len(seen) > _ROWS_REMEMBERED:  # Remembering the present path is enough to end a cycle.
                            seen -= new

    def _pages(self, rows: QuerySet[Any], *columns: str) -> Iterator[list[Any]]:
        """Yield lists of tuples, each with a row's key and then its values in these columns."""
        rest = ordered = rows.order_by(*(each.attname for each in rows.model._meta.pk_fields))
        while page := list(rest.values_list("pk", *columns)[:KEYS_PER_QUERY]):
            self._check_in()
            yield page
            if len(page) < KEYS_PER_QUERY:
                return
            rest = ordered.filter(pk__gt=page[-1][0])

    def _above(self, model: type[Model], keys: Collection[Any]) -> dict[Any, set[Any]]:
        return roots_above(self._tree, self._alias, model, keys)

    @property
    def _table(self) -> QuerySet[Any]:
        return relations.table(self._tree.root, self._alias)


def _in_order(
    roots: dict[Any, set[_Restriction]], waiting_for: dict[Any, list[Any]]
) -> tuple[list[list[Any]], list[Any]]:
    """Return groups of roots that only earlier groups restrict, and then the roots that fit in no such group."""
    groups: list[list[Any]] = []
    gone: set[Any] = set()
    candidates = set(roots)
    while group := [root for root in candidates if all(each.owners & gone for each in roots[root])]:
        groups.append(group)
        gone.update(group)
        candidates = {root for owner in group for root in waiting_for[owner] if root in roots and root not in gone}
    return groups, [root for root in roots if root not in gone]
