"""One column of an ordering, read and compared as the database holds it.

A value can change on its way through Python: SQLite stores 12:00:00.080 where Django would write 12:00:00.080000,
and a custom field may convert anything. A cursor made from Python's copy would skip or repeat rows.
"""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from django.db.models import ExpressionWrapper, Field, Func, Model, Q, lookups

from maintenance.store.vendors.base import Vendor


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    name: str  # the column's name in the cursor's record of its ordering
    attribute: str  # the model's attribute, or empty if the column is not one of the model's own fields
    annotation: str  # the attribute that brings the exact value with each row. An automatic key needs none
    expression: Any
    field: Any  # knows the value's type and its text form
    descending: bool
    nulls_last: bool | None = None  # None where it is never NULL

    def select(self, vendor: Vendor) -> Func:
        return Func(self.expression, template=vendor.exact_template(self.field), output_field=Field())

    def text(self, row: Model) -> str:
        if not self.attribute or (value := getattr(row, self.attribute)) is None:
            return str(self.exact(row))
        return str(self.field.value_to_string(SimpleNamespace(**{self.field.attname: value})))

    def exact(self, row: object) -> Any:
        """Return the row's value as the database holds it, in a form that JSON can store."""
        value = getattr(row, self.annotation or self.attribute)
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            return {"hex": value.hex()}
        return {"decimal": str(value)} if isinstance(value, Decimal) else str(value)

    def from_text(self, text: str, connection: Any) -> Any:
        """What Django would store for a value that is known only by its text."""
        return self.field.get_db_prep_value(self.field.to_python(text), connection)

    def after(self, exact: Any) -> list[Q]:
        """The values that come later, as ranges in order."""
        if exact is None:
            return [] if self.nulls_last else [~self.equal(None)]
        later = self._where(lookups.LessThan if self.descending else lookups.GreaterThan, exact)
        return [later, self.equal(None)] if self.nulls_last else [later]

    def up_to(self, exact: Any, ties: Q) -> Q:
        """Match the values that come before `exact`, and rows with that very value if they also match `ties`."""
        if exact is None:
            return (~self.equal(None) | ties if ties else Q()) if self.nulls_last else self.equal(None) & ties
        earlier = self._where(lookups.GreaterThan if self.descending else lookups.LessThan, exact)
        # `a <= x AND (a < x OR ties)` lets an index scan stop at x, which `a < x OR ...` would not.
        bound = self._where(lookups.GreaterThanOrEqual if self.descending else lookups.LessThanOrEqual, exact)
        bound = bound & (earlier | ties) if ties else bound
        return bound | self.equal(None) if self.nulls_last is False else bound

    def at_most(self, exact: Any) -> Q:
        return self._where(lookups.LessThanOrEqual, exact)

    def equal(self, exact: Any) -> Q:
        return self._where(lookups.IsNull, True) if exact is None else self._where(lookups.Exact, exact)

    def among(self, exacts: list[Any]) -> Q:
        return self._where(lookups.In, [parameter(exact) for exact in exacts])

    def _where(self, lookup: Any, exact: Any) -> Q:
        return Q(lookup(self._untyped, parameter(exact)))

    @cached_property
    def _untyped(self) -> Any:
        """Compared with an expression of no type, a value reaches the database as it is."""
        return ExpressionWrapper(self.expression, output_field=Field())


def parameter(exact: Any) -> Any:
    """An exact value as a query's parameter."""
    if not isinstance(exact, dict):
        return exact
    return bytes.fromhex(exact["hex"]) if "hex" in exact else Decimal(exact["decimal"])
