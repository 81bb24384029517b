"""Which relations lead from a model to its dependants, and what deleting a row does along each.

This module only describes the relations. Django's Collector does the deleting.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from django.apps import apps
from django.db import models
from django.db.models import Model, QuerySet, signals
from django.db.models.deletion import get_candidate_relations_to_delete

T = TypeVar("T")

KEYS_PER_QUERY = 500


class Action(Enum):
    """What becomes of the rows that refer to a deleted row."""

    DELETE = auto()
    SET = auto()  # They stay, and their reference becomes NULL or another value.
    PROTECT = auto()
    RESTRICT = auto()  # They protect the row, unless they are deleted together with it.
    NOTHING = auto()
    CUSTOM = auto()  # The site wrote its own on_delete function, which may do any of these.


_IN_PYTHON = {
    models.CASCADE: Action.DELETE,
    models.SET_NULL: Action.SET,
    models.SET_DEFAULT: Action.SET,
    models.PROTECT: Action.PROTECT,
    models.RESTRICT: Action.RESTRICT,
    models.DO_NOTHING: Action.NOTHING,
}


@dataclass(frozen=True)
class Relation:
    parent: type[Model]  # The model whose rows are deleted.
    model: type[Model]  # The model of the rows that refer to them.
    field: Any  # A foreign key of `model`, or a GenericRelation of `parent`.
    action: Action
    in_database: bool = False  # The database does it, so Django sends no signal and counts no row.

    @property
    def is_generic(self) -> bool:
        return _is_generic(self.field)

    @property
    def is_parent_link(self) -> bool:
        """Whether it leads to the same object's row in the table of a child model."""
        return bool(self.field.remote_field.parent_link)

    @property
    def label(self) -> str:
        return f"{self.field.model._meta.label}.{self.field.name}"

    @property
    def needs_keys(self) -> bool:
        """Whether dependants() loads every parent's key, because the database cannot compare the two columns."""
        if not self.is_generic:
            return False
        return _kind(self.model._meta.get_field(self.field.object_id_field_name)) != _kind(self.parent._meta.pk)

    def dependants(self, parents: QuerySet[Any]) -> QuerySet[Any]:
        """Return the rows that refer to these rows, which must be neither sliced nor locked."""
        if self.needs_keys:
            return self.dependants_of(list(parents.order_by().values_list("pk", flat=True)), parents.db)
        if self.is_generic:
            return self.dependants_of(parents.order_by().values("pk"), parents.db)
        targets = [field.attname for field in self.field.foreign_related_fields]
        return table(self.model, parents.db).filter(**{f"{self.field.name}__in": parents.order_by().values(*targets)})

    def dependants_of(self, keys: Iterable[Any], alias: str) -> QuerySet[Any]:
        """Return the rows that refer to the rows with these primary keys."""
        if self.is_generic:
            return self.referrers(alias).filter(**{f"{self.field.object_id_field_name}__in": keys})
        if self.refers_to_key:
            return table(self.model, alias).filter(**{f"{self.field.name}__in": keys})
        return self.dependants(table(self.parent, alias).filter(pk__in=keys))

    @property
    def refers_to_key(self) -> bool:
        """Whether the foreign key is one column that holds the parent's primary key."""
        targets = self.field.foreign_related_fields
        return len(targets) == 1 and _origin(targets[0]) == _origin(self.parent._meta.pk)

    def referrers(self, alias: str) -> QuerySet[Any]:
        """Return all the rows that can refer to some row through this relation."""
        rows, field = table(self.model, alias), self.field
        if not self.is_generic:
            return rows
        kinds: Any = apps.get_model("contenttypes", "ContentType").objects.db_manager(alias)
        kind = kinds.get_for_model(field.model, field.for_concrete_model)
        return rows.filter(**{f"{field.content_type_field_name}__pk": kind.pk})


def of(model: type[Model], *, in_database: bool = False) -> list[Relation]:
    """Return the relations that deleting a row of this model follows, including those that the model inherits.

    The rows of its multi-table parents go too. With `in_database`, the row is deleted by the database's own cascade,
    which follows only the database's relations and leaves those parents alone.
    """
    candidates: Any = get_candidate_relations_to_delete(model._meta)
    found = [
        Relation(model, each.related_model, each.field, *_action(each.field.remote_field.on_delete))
        for each in candidates
    ]
    if in_database:
        return [each for each in found if each.in_database]
    generic: Any = filter(_is_generic, model._meta.private_fields)
    return found + [Relation(model, field.remote_field.model, field, Action.DELETE) for field in generic]


class Tree:
    """Every relation that deleting rows of one model can follow, at any depth."""

    def __init__(self, root: type[Model]) -> None:
        self.root = root
        self.models: dict[type[Model], list[Relation]] = {}  # Each model that can lose rows, with its relations.
        waiting = [root]
        while waiting:
            if (model := waiting.pop()) not in self.models:
                self.models[model] = of(model)
                waiting += [each.model for each in self.models[model] if each.action is Action.DELETE]
        self.relations = [relation for relations in self.models.values() for relation in relations]

    def with_action(self, *actions: Action) -> list[Relation]:
        return [relation for relation in self.relations if relation.action in actions]

    def leading_to(self, targets: Collection[type[Model]]) -> set[type[Model]]:
        """Return these models, and every model whose deletes can cascade to one of them."""
        found, cascades = set(targets), self.with_action(Action.DELETE)
        while more := {each.parent for each in cascades if each.model in found} - found:
            found |= more
        return found

    def is_on_cycle(self, model: type[Model]) -> bool:
        above = self.leading_to({model})
        return any(each.action is Action.DELETE and each.model in above for each in self.models[model])

    @cached_property
    def leads_back(self) -> bool:
        """Whether deleting one row of the root model can delete another."""
        return any(
            share_rows(each.model, self.root) and not each.is_parent_link for each in self.with_action(Action.DELETE)
        )

    @cached_property
    def why_one_transaction(self) -> str:
        """A sentence that says why the relations do not allow deleting from the leaves up. Empty if they do."""
        if custom := self.with_action(Action.CUSTOM):
            return f"{custom[0].label} has its own on_delete function, which may refuse the delete."
        for relation in self.with_action(Action.NOTHING):
            if relation.field.concrete and relation.field.db_constraint:
                return f"{relation.label} is DO_NOTHING, so its constraint in the database may refuse the delete."
        signalled = [self.root, *(each.model for each in self.with_action(Action.DELETE) if not each.in_database)]
        for model in (sender for each in signalled for sender in senders(each)):
            if signals.pre_delete.has_listeners(model):
                label = model._meta.label
                return f"{label} has a pre_delete receiver, which may need the dependants or refuse the delete."
        return ""


def senders(model: type[Model]) -> list[type[Model]]:
    """Return the models for which Django sends signals when it deletes a row of this one."""
    return [] if model._meta.auto_created else [model, *parents(model)]


def parents(model: type[Model]) -> list[type[Model]]:
    """Return the multi-table ancestors of a model, or of the model behind a proxy."""
    return concrete(model)._meta.get_parent_list()


def has_receivers(model: type[Model]) -> bool:
    return any(
        signal.has_listeners(each) for each in senders(model) for signal in (signals.pre_delete, signals.post_delete)
    )


def concrete(model: type[Model]) -> type[Model]:
    return model._meta.concrete_model or model


def share_rows(one: type[Model], other: type[Model]) -> bool:
    """Whether the models have the same table, or one inherits from the other."""
    return issubclass(concrete(one), concrete(other)) or issubclass(concrete(other), concrete(one))


def table(model: type[Model], alias: str) -> QuerySet[Any]:
    """Return the rows in which Django looks for dependants."""
    return model._base_manager.using(alias).order_by()


def chunks(keys: Iterable[T], size: int = KEYS_PER_QUERY) -> Iterator[list[T]]:
    rest = iter(keys)
    while chunk := list(islice(rest, size)):
        yield chunk


def _action(on_delete: Any) -> tuple[Action, bool]:
    if operation := getattr(on_delete, "operation", None):  # Only DB_CASCADE and its kin have an operation.
        return Action.DELETE if operation == "CASCADE" else Action.SET, True
    if hasattr(on_delete, "deconstruct") and on_delete.deconstruct()[0] == "django.db.models.SET":
        return Action.SET, False
    return _IN_PYTHON.get(on_delete, Action.CUSTOM), False


def _is_generic(field: Any) -> bool:
    return hasattr(field, "bulk_related_objects")


def _origin(field: Any) -> Any:
    """Follow links to multi-table parents, up to the field that the value comes from."""
    while field.is_relation and field.remote_field.parent_link:
        field = field.target_field
    return field


def _kind(field: Any) -> str:
    while field.is_relation:
        field = field.target_field
    return "integer" if isinstance(field, models.IntegerField) else str(field.get_internal_type())
