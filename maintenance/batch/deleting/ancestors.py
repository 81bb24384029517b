"""Follows cascades backwards, to find the rows of the purged model whose deletion would take a given row along."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model

from maintenance.batch.deleting import relations
from maintenance.batch.deleting.relations import Action, Relation, Tree


def roots_above(tree: Tree, alias: str, model: type[Model], keys: Collection[Any]) -> dict[Any, set[Any]]:
    """For each of these keys of `model`, return the keys of the roots whose trees contain that row."""
    # For each row that has been reached, this holds the given keys that lie below it.
    below: dict[type[Model], dict[Any, set[Any]]] = defaultdict(lambda: defaultdict(set))
    waiting = [
        (each, {own: {key} for key, own in _keys_in(each, model, keys, alias).items()})
        for each in tree.models
        if issubclass(relations.concrete(each), relations.concrete(model))
    ]
    while waiting:
        reached, found = waiting.pop()
        news = {key: new for key, starts in found.items() if (new := starts - below[reached][key])}
        for key, starts in news.items():
            below[reached][key] |= starts
        for relation in tree.with_action(Action.DELETE) if news else ():
            if relation.model is reached:
                above: dict[Any, set[Any]] = defaultdict(set)
                for key, parent in _parents(relation, news, alias):
                    above[parent] |= news[key]
                waiting.append((relation.parent, above))
    roots: dict[Any, set[Any]] = {key: set() for key in keys}
    for root, starts in below[tree.root].items():
        for key in starts:
            roots[key].add(root)
    return roots


def _parents(relation: Relation, keys: Collection[Any], alias: str) -> Iterator[tuple[Any, Any]]:
    """Yield each of these dependants' keys with the key of the row that it refers to."""
    field = relation.field
    for chunk in relations.chunks(keys):
        rows = relation.referrers(alias).filter(pk__in=chunk)
        if relation.is_generic:
            for key, stored in rows.values_list("pk", field.object_id_field_name):
                with suppress(ValidationError):  # No constraint keeps a generic key valid.
                    yield key, relation.parent._meta.pk.to_python(stored)
            continue
        targets = dict(rows.values_list("pk", f"{field.name}__pk"))
        parents = _keys_in(relation.parent, field.related_model, {*targets.values()} - {None}, alias)
        yield from ((key, parents[target]) for key, target in targets.items() if target in parents)


def _keys_in(child: type[Model], model: type[Model], keys: Collection[Any], alias: str) -> dict[Any, Any]:
    """Map keys of `model` to those of the same objects in `child`, which is that model or inherits from it."""
    if relations.concrete(child) is relations.concrete(model):
        return {key: key for key in keys}
    name = model._meta.pk.attname
    return dict(relations.table(child, alias).filter(**{f"{name}__in": keys}).values_list(name, "pk"))
