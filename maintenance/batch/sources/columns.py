"""One column of an ordering, read and compared as the database holds it.

A value can change on its way through Python: SQLite stores 12:00:00.080 where Django would write 12:00:00.080000,
and a custom field may convert anything. A cursor made from Python's copy would skip or repeat rows.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from django.db.models import AutoField, BigAutoField, ExpressionWrapper, F, Field, Func, Model, Q, lookups
from django.db.models.functions import Left

from maintenance.store.vendors.base import Vendor

_COMPARISONS = {
    (True, False): lookups.GreaterThan,
    (True, True): lookups.GreaterThanOrEqual,
    (False, False): lookups.LessThan,
    (False, True): lookups.LessThanOrEqual,
}


@dataclass(frozen=True)
class Column:
    name: str  # the attribute, so that a foreign key orders by its value and not by the other model
    field: Any  # the field that knows the value's text form
    descending: bool
    expression: Any

    @classmethod
    def of(cls, field: Any, descending: bool = False) -> "Column":
        target = field
        while target.is_relation:
            target = target.target_field
        if target.generated:
            target = target.output_field.clone()
            target.set_attributes_from_name(field.name)
        return cls(field.attname, target, descending, F(field.attname))

    def as_sorted_by(self, vendor: Vendor) -> "Column":
        """Where the database sorts long values by their start, they must be compared by it too."""
        length = vendor.sorted_length(self.field)
        return replace(self, expression=Left(self.expression, length)) if length else self

    @cached_property
    def annotation(self) -> str:
        """The attribute that brings the exact value with each row. An automatic key needs none."""
        return "" if type(self.field) in (AutoField, BigAutoField) else f"_exact_{self.name}"

    def select(self, vendor: Vendor) -> Func:
        return Func(self.expression, template=vendor.exact_template(self.field), output_field=Field())

    def text(self, row: Model) -> str:
        return str(self.field.value_to_string(SimpleNamespace(**{self.field.attname: getattr(row, self.name)})))

    def exact(self, row: Model) -> Any:
        """In a form that JSON can hold."""
        value = getattr(row, self.annotation or self.name)
        if isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            return {"hex": value.hex()}
        return {"decimal": str(value)} if isinstance(value, Decimal) else str(value)

    def from_text(self, text: str, connection: Any) -> Any:
        """What Django would store for a value that is known only by its text."""
        return self.field.get_db_prep_value(self.field.to_python(text), connection)

    def beyond(self, exact: Any, *, later: bool, or_equal: bool = False) -> Q:
        return Q(_COMPARISONS[later != self.descending, or_equal](self._untyped, _parameter(exact)))

    def at_most(self, exact: Any) -> Q:
        return Q(lookups.LessThanOrEqual(self._untyped, exact))

    def equal(self, exact: Any) -> Q:
        return Q(lookups.Exact(self._untyped, _parameter(exact)))

    def among(self, exacts: list[Any]) -> Q:
        return Q(lookups.In(self._untyped, [_parameter(exact) for exact in exacts]))

    @property
    def _untyped(self) -> Any:
        """Compared with this, a value reaches the database as it is."""
        return ExpressionWrapper(self.expression, output_field=Field())


def _parameter(exact: Any) -> Any:
    if not isinstance(exact, dict):
        return exact
    return bytes.fromhex(exact["hex"]) if "hex" in exact else Decimal(exact["decimal"])
