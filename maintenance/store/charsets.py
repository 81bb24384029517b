"""Escapes the characters that a column cannot hold, such as an emoji in MySQL's utf8mb3, so that the write succeeds."""

import re
from typing import TypeVar

from django.db.models import Model

from maintenance.store import database

M = TypeVar("M", bound=Model)

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_NOT_LATIN1 = re.compile(r"[^\x00-\x7f\xa0-\xff]")
_ABOVE_THREE_BYTES = re.compile(r"[^\x00-\uffff]")
# Any character set that is not listed is trusted with ASCII alone.
_CANNOT_HOLD = {
    **dict.fromkeys(("utf8mb4", "UTF8", "SQL_ASCII")),
    **dict.fromkeys(("utf8mb3", "utf8"), _ABOVE_THREE_BYTES),
    **dict.fromkeys(("latin1", "LATIN1"), _NOT_LATIN1),
}


def storable(model: type[Model], column: str, words: str) -> str:
    for charset in () if words.isascii() else database.vendor().charsets(model._meta.db_table, column):
        if unfit := _CANNOT_HOLD.get(charset, _NOT_ASCII):
            words = unfit.sub(lambda match: ascii(match[0])[1:-1], words)
    return words


def fitted(model: type[Model], column: str, words: str) -> str:
    """Return the text with unfit characters escaped, cut to the column's length."""
    return storable(model, column, words)[: getattr(model._meta.get_field(column), "max_length", None)]


def save(row: M, *columns: str) -> M:
    """Save one of the package's rows, after fitting the named columns, which hold text from outside."""
    for column in columns:
        setattr(row, column, fitted(type(row), column, getattr(row, column)))
    row.save(using=database.alias())
    return row
