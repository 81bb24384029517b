"""A QuerySet's filter in words, for the description of a ready-made purge. It makes no query."""

from datetime import date, time, timedelta
from typing import Any

from django.db.models import DateField, Exists, Func, Lookup, Subquery, TimeField, Transform, Value
from django.db.models.expressions import Col, CombinedExpression, NegatedExpression, RawSQL, Ref
from django.db.models.functions import Now
from django.db.models.sql import Query
from django.db.models.sql.where import NothingNode, WhereNode

_MOST_VALUES = 10
_UNITS = {"day": 86400, "hour": 3600, "minute": 60}
# For each lookup, its words and their opposite.
_VERBS = {
    "exact": ("is", "is not"),
    "in": ("is one of", "is none of"),
    "lt": ("is less than", "is not less than"),
    "lte": ("is at most", "is not at most"),
    "gt": ("is more than", "is not more than"),
    "gte": ("is at least", "is not at least"),
    "range": ("is between", "is not between"),
    "contains": ("contains", "does not contain"),
    "startswith": ("starts with", "does not start with"),
    "endswith": ("ends with", "does not end with"),
    "regex": ("matches", "does not match"),
    "has_key": ("has the key", "lacks the key"),
}
_TIME_VERBS = {
    "lt": ("is before", "is not before"),
    "lte": ("is at or before", "is not at or before"),
    "gt": ("is after", "is not after"),
    "gte": ("is at or after", "is not at or after"),
}


def exact_span(seconds: float) -> str:
    """Return a length of time in the largest unit that needs no rounding, such as "60 hours"."""
    unit, size = next(((unit, size) for unit, size in _UNITS.items() if seconds % size == 0), ("second", 1))
    amount = f"{seconds / size:,f}".rstrip("0").rstrip(".")
    return f"{amount} {unit}{'s' * (amount != '1')}"


def describe(query: Query) -> str:
    """Return the query's condition, or an empty string if it has none."""
    return _Words(query, {}).condition(query.where)


class _Words:
    def __init__(self, query: Any, outer_paths: dict[str, str]) -> None:
        self._query, self._paths = query, dict(outer_paths)
        for alias, table in query.alias_map.items():
            if link := getattr(table, "join_field", None):
                to_parent_model = getattr(link.remote_field, "parent_link", False)
                self._paths[alias] = self._paths[table.parent_alias] + ("" if to_parent_model else f"{link.name}.")
            else:
                self._paths[alias] = f"that {query.model.__name__}'s " if outer_paths else ""

    def condition(self, node: Any, *, negated: bool = False, within: str = "") -> str:
        if isinstance(node, Lookup):
            return self._lookup(node, negated)
        if isinstance(node, NegatedExpression):
            return self.condition(node.expression, negated=not negated, within=within)
        if isinstance(node, Exists):
            return f"there is {'no' if negated else 'a'} {self._rows(node.query)}"
        if not isinstance(node, WhereNode):
            return f"not ({self._value(node)})" if negated else self._value(node)
        children, negated = _without_null_guard(node, negated or node.negated), negated != node.negated
        if len(children) == 1:
            return self.condition(children[0], negated=negated, within=within)
        parts = filter(None, (self.condition(child, within=node.connector) for child in children))
        joined = f" {node.connector.lower()} ".join(parts)
        if joined and negated:
            return f"not ({joined})"
        return f"({joined})" if joined and within not in ("", node.connector) else joined

    def _lookup(self, lookup: Any, negated: bool) -> str:
        name, left, right = str(lookup.lookup_name), lookup.lhs, lookup.rhs
        if (
            name == "exact"
            and isinstance(right, bool)
            and isinstance(left, Exists | Lookup | NegatedExpression | WhereNode)
        ):
            return self.condition(left, negated=negated == right, within="AND")
        if name == "isnull":
            return f"{self._value(left)} is {'not ' * (negated == right)}null"
        ignores_case = name not in _VERBS and name.removeprefix("i") in _VERBS
        name = name.removeprefix("i") if ignores_case else name
        is_time = isinstance(getattr(left, "target", None), DateField | TimeField)
        verbs = (_VERBS | _TIME_VERBS if is_time else _VERBS).get(name, (name, f"not {name}"))
        if name in ("in", "range") and isinstance(right, list | tuple | set | frozenset):
            shown = [*map(self._value, list(right)[:_MOST_VALUES])]
            shown += [f"{len(right) - _MOST_VALUES:,} more"] * (len(right) > _MOST_VALUES)
            value = " and ".join(shown) if name == "range" else f"[{', '.join(shown)}]"
        else:
            value = self._value(right)
        return f"{self._value(left)} {verbs[negated]} {value}{' in any case' * ignores_case}"

    def _value(self, value: Any) -> str:
        match value:
            case Col():
                return f"{self._paths.get(value.alias, '')}{value.target.name}"
            case Ref():
                return self._value(value.get_source_expressions()[0])
            case Value():
                return self._value(value.value)
            case Now():
                return "now"
            case CombinedExpression():
                return f"({self._value(value.lhs)} {value.connector.replace('%%', '%')} {self._value(value.rhs)})"
            case Transform():
                return f"{self._value(value.lhs)}.{getattr(value, 'key_name', None) or value.lookup_name}"
            case Exists() | Lookup() | NegatedExpression() | WhereNode():
                return f"({self.condition(value)})"
            case Subquery():
                return self._value(value.query)
            case Query():
                words = _Words(value, self._paths)
                columns = ", ".join(map(words._value, [*value.select, *value.annotation_select.values()]))
                return f"{columns or 'the keys'} for {'a slice of ' * value.is_sliced}each {self._rows(value)}"
            case RawSQL():
                return f"the SQL {value.sql!r} with {list(value.params)}"
            case NothingNode():
                return "no row matches"
            case timedelta():
                return exact_span(value.total_seconds())
            case date() | time():
                return str(value)
            case bool():
                return str(value).lower()
            case str():
                return f'"{value}"'
        if hasattr(value, "sqls"):  # It comes from QuerySet.extra().
            return f"the SQL {' AND '.join(value.sqls)!r} holds with {list(value.params or ())}"
        if hasattr(value, "get_source_expressions"):
            parts = [each for each in value.get_source_expressions() if each is not None]
            name = getattr(value, "extra", {}).get("function") if type(value) is Func else type(value).__name__
            return f"{name}({', '.join(map(self._value, parts))})"
        return str(value)

    def _rows(self, query: Any) -> str:
        condition = _Words(query, self._paths).condition(query.where)
        return f"{query.model._meta.label} (where {condition})" if condition else str(query.model._meta.label)


def _without_null_guard(node: Any, negated: bool) -> list[Any]:
    """Django turns `not (a = 1)` into `not (a = 1 and a is not null)`, which says nothing more to a reader."""
    if negated and node.connector == "AND" and len(node.children) == 2:
        first, second = node.children
        is_guard = getattr(second, "lookup_name", "") == "isnull" and second.rhs is False
        if is_guard and isinstance(first, Lookup) and first.lhs == second.lhs:
            return [first]
    return list(node.children)
