"""MySQL cannot be told to wait less than a second for a row, except by NOWAIT on a locking read."""

import re
from collections.abc import Callable
from typing import Any

_LOCKING_READ = re.compile(r" FOR UPDATE( OF `[^`]+`(, `[^`]+`)*)?$")
_WRITE = re.compile(r"(?:UPDATE (`[^`]+`) SET|DELETE FROM (`[^`]+`)(?= WHERE ))")
_TOKEN = re.compile(r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%[%s]|[()]| WHERE """)


def never_wait(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    """An execute wrapper. An UPDATE or DELETE as the ORM writes it first locks its rows, or fails at once."""
    if many or not isinstance(sql, str) or not isinstance(params, list | tuple):
        return execute(sql, params, many, context)
    if _LOCKING_READ.search(sql):
        sql += " NOWAIT"
    elif (write := _WRITE.match(sql)) and (where := _where(sql)):
        lock = f"SELECT 1 FROM {write[1] or write[2]}{sql[where[0] :].rstrip('; ')} FOR UPDATE NOWAIT"
        execute(lock, params[where[1] :], many, context)
    return execute(sql, params, many, context)


def _where(sql: str) -> tuple[int, int] | None:
    """Where the statement's own WHERE begins, and how many parameters come before it."""
    depth = parameters = 0
    for token in _TOKEN.finditer(sql):
        if token[0] == " WHERE " and not depth:
            return token.start(), parameters
        depth += (token[0] == "(") - (token[0] == ")")
        parameters += token[0].replace("%%", "").count("%s")
    return None
