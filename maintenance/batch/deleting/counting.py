"""Counts what deleting some rows would do, in bounded time and memory. It writes nothing and locks nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from random import Random
from typing import Any

from django.db.models import DateField, Model, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from maintenance import text
from maintenance.batch.deleting import reach, relations, sizes
from maintenance.batch.deleting.reach import Reach, Row, Tally
from maintenance.batch.deleting.sizes import Deadline, Size, TooMuch
from maintenance.rules.deletions import Deletions

_SAMPLES = 3
_FIRST_CHUNK = 16  # Chunks double from here, so that some trees are counted whole even if each of them is large.

Rows = QuerySet[Any] | Sequence[QuerySet[Any]]  # Several QuerySets must have one model, and no row in common.


def count(rows: Rows, *, seconds: float, files: bool = False, own_delete: str = "") -> Deletions:
    """Take about that long at most. If that is not enough, the result is an estimate.

    `own_delete` is a sentence that names the site's own code, if that does the deleting in place of Django's.
    """
    parts = [rows] if isinstance(rows, QuerySet) else list(rows)
    deadline = Deadline(parts[0].db, seconds)
    matching = sizes.size(parts, deadline.part(0.4))
    table = sizes.size([sizes.whole_table(parts[0])], deadline.part(0.2))
    found, keys = _with_dependants(parts, matching, deadline.part(0.9), files=files)
    caveat = _("The site's own code does the deleting. These counts show what Django's delete() would do.")
    return replace(
        found,
        notes=[*found.notes, caveat] if own_delete and found.roots else found.notes,
        table=None if table.rows is None else max(table.rows, found.roots + found.blocked),
        samples=_samples(parts[0], keys, Deadline(parts[0].db, seconds / 10)),
        one_transaction=own_delete or relations.Tree(parts[0].model).why_one_transaction,
    )


def _with_dependants(
    parts: list[QuerySet[Any]], matching: Size, deadline: Deadline, *, files: bool
) -> tuple[Deletions, list[Any]]:
    """Return the counts, and the keys of a few rows that would be deleted."""
    model = parts[0].model
    if matching == Size(0, exact=True):
        return Deletions(model=model._meta.label), []
    graph = Reach(model, parts[0].db, deadline, files=files)
    if graph.root.is_leaf and matching.rows:
        rows: list[Row] = []
        with suppress(TooMuch):
            rows = _read(parts, graph.root.columns, _SAMPLES, deadline)
        deletes = {model._meta.label: matching.rows}
        found = Deletions(model=model._meta.label, roots=matching.rows, deletes=deletes, estimate=not matching.exact)
        return found, [*map(graph.root.key, rows)]

    finished, rows = 0, []
    with suppress(TooMuch):
        rows = _read(parts, graph.root.columns, reach.MOST_ROWS, deadline)
        if len(rows) > _FIRST_CHUNK:
            Random(0).shuffle(rows)  # If only some can be followed, they should not all be the oldest.
        while chunk := rows[finished : finished + min(max(finished, _FIRST_CHUNK), relations.KEYS_PER_QUERY)]:
            graph.add(chunk)
            finished += len(chunk)
        if len(rows) < reach.MOST_ROWS:
            return _described(graph, graph.tally(list(graph.roots), whole=True))
    return _estimated(graph, finished, max(matching.rows or 0, len(rows)))


def _read(parts: list[QuerySet[Any]], columns: list[str], limit: int, deadline: Deadline) -> list[Row]:
    rows: list[Row] = []
    for part in parts:
        rows += deadline.read(partial(list, sizes.values(part, columns)[: limit - len(rows)]))
    return rows


def _described(graph: Reach, tally: Tally) -> tuple[Deletions, list[Any]]:
    assumed = _("The rows behind %(relation)s are counted as deleted, but its own on_delete function decides that.")
    found = Deletions(
        model=graph.root.model._meta.label,
        roots=len(tally.free),
        deletes=dict(+tally.deletes),
        updates=dict(tally.updates),
        files=tally.files,
        blocked=len(graph.roots) - len(tally.free),
        blocked_by=sorted(tally.blocked_by),
        notes=[assumed % {"relation": label} for label in sorted(graph.assumed)],
    )
    return found, [graph.roots[node] for node in tally.free[:_SAMPLES]]


def _estimated(graph: Reach, finished: int, matching: int) -> tuple[Deletions, list[Any]]:
    """Scale up from the roots that were followed to the end, but never give less than what has been seen."""
    roots = list(graph.roots)
    seen = graph.tally(roots, whole=False)
    found, keys = _described(graph, seen)
    counted = finished or len(roots)
    sample = seen if counted == len(roots) else graph.tally(roots[:counted], whole=False)
    scale = matching / max(counted, 1)

    def scaled(counts: Mapping[str, int], at_least: Mapping[str, int]) -> dict[str, int]:
        return {name: max(round(counts.get(name, 0) * scale), least) for name, least in at_least.items()}

    blocked = min(max(round((counted - len(sample.free)) * scale), found.blocked), matching - found.roots)
    deletes = scaled(sample.deletes, found.deletes)
    if free := matching - blocked:
        deletes[found.model] = max(deletes.get(found.model, 0), free)
    updates, files = scaled(sample.updates, found.updates), max(round(sample.files * scale), found.files)
    return replace(
        found, roots=free, deletes=deletes, updates=updates, files=files, blocked=blocked, estimate=True
    ), keys


def _samples(rows: QuerySet[Any], keys: list[Any], deadline: Deadline) -> list[str]:
    """Describe a few rows, with the dates that the rule reads, because those show a mistyped age at a glance."""
    where: Any = rows.query.where
    compared = [getattr(getattr(each, "lhs", None), "target", None) for each in where.leaves()]
    dates = [each for each in rows.model._meta.concrete_fields if isinstance(each, DateField) and each in compared]
    chosen = sizes.whole_table(rows).filter(pk__in=keys).order_by("pk")
    with suppress(Exception):  # A model's __str__ may fail or be slow, and the counts matter more.
        return deadline.read(lambda: [_sample(row, dates) for row in chosen]) if keys else []
    return [text.line(f"pk {key}", 100) for key in keys]


def _sample(row: Model, dates: Sequence[Any]) -> str:
    name = text.line(f"pk {row.pk}" if type(row).__str__ is Model.__str__ else row, 100).strip()
    details = ", ".join(f"{each.name} {_shown_date(getattr(row, each.attname))}" for each in dates)
    return f"{name} ({details})" if details else name


def _shown_date(value: object) -> str:
    if not isinstance(value, datetime):
        return str(value)
    return f"{timezone.localtime(value) if timezone.is_aware(value) else value:%Y-%m-%d %H:%M %Z}".strip()
