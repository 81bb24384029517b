"""Tells from the text of a statement whether it writes. A statement that is not recognised counts as a write."""

import re
from collections.abc import Collection

_TRANSACTION_CONTROL = ("BEGIN", "SAVEPOINT", "RELEASE SAVEPOINT", "ROLLBACK TO SAVEPOINT")
_READ = re.compile(
    r"(?:[\s(]|/\*.*?\*/|--[^\n]*\n)*(?:SELECT|SET|SHOW|PRAGMA|EXPLAIN|WITH(?!.*\b(?:INSERT|UPDATE|DELETE|REPLACE)\b))\b",
    re.IGNORECASE | re.DOTALL,
)


def controls_transaction(sql: object) -> bool:
    """Whether it is one of the statements with which Django enters or leaves an atomic block."""
    return isinstance(sql, str) and sql.startswith(_TRANSACTION_CONTROL)


def is_write(sql: object) -> bool:
    return not (controls_transaction(sql) or (isinstance(sql, str) and _READ.match(sql)))


def rolls_back_to(sql: object, savepoints: Collection[str]) -> bool:
    return isinstance(sql, str) and sql.startswith("ROLLBACK") and sql.split()[-1].strip('"`') in savepoints
