"""What a QuerySet's query is made of."""

from typing import Any

from django.db.models import QuerySet


def parts(node: Any) -> list[Any]:
    """An expression or a condition, and all that it holds."""
    children = node.get_source_expressions() if hasattr(node, "get_source_expressions") else ()
    return [node, *(part for child in children for part in parts(child))]


def has_joins(rows: QuerySet[Any]) -> bool:
    return len(rows.query.alias_map) > 1
