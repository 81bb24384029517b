"""What a QuerySet's query is made of."""

from typing import Any

from django.db.models import QuerySet


def parts(node: Any) -> list[Any]:
    """Return an expression or condition, followed by every expression inside it."""
    children = node.get_source_expressions() if hasattr(node, "get_source_expressions") else ()
    return [node, *(part for child in children for part in parts(child))]


def has_joins(rows: QuerySet[Any]) -> bool:
    return len(rows.query.alias_map) > 1
