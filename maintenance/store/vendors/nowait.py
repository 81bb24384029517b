"""Keeps a page's transaction from waiting for a locked row on MySQL, by adding NOWAIT to the site's statements.

Why a page must not wait: it holds many rows, and a visitor who holds the next one may be waiting for one of those.
InnoDB sees that deadlock at once, and rolls back the transaction that has written less, which is the visitor's.

Why no setting will do: PostgreSQL has lock_timeout, and MariaDB accepts innodb_lock_wait_timeout = 0. MySQL's lowest
value is one second, and its only way of not waiting is NOWAIT on a locking read. UPDATE and DELETE have no such clause.

Why locking the page's own rows first is not enough: a handler also writes rows that are not its items, such as each
item's parent, and a purge's cascade does too. Those rows are known only from the statements themselves.

So while `MySQL.giving_way()` is active, which is only in a transaction that we began, this wrapper does two things:

    SELECT ... FOR UPDATE           gets NOWAIT added.
    UPDATE `t` SET ... WHERE x      is preceded by SELECT 1 FROM `t` WHERE x FOR UPDATE NOWAIT, and so is a DELETE.

The UPDATE or DELETE itself is sent unchanged, so a mistake here cannot change which rows are written. A statement of
any other form, such as an INSERT or a write with a join, is passed on as it is. It waits for up to a second, and can
still meet the deadlock. tests/store/test_giving_way.py and tests/regressions/test_deadlock.py cover this with --mysql.
"""

import re
from collections.abc import Callable
from typing import Any

_LOCKING_READ = re.compile(r" FOR UPDATE( OF `[^`]+`(, `[^`]+`)*)?$")
_WRITE = re.compile(r"(?:UPDATE (`[^`]+`) SET|DELETE FROM (`[^`]+`)(?= WHERE ))")
# Quoted names and strings are matched whole, so that a WHERE or a bracket inside one is passed over.
_TOKEN = re.compile(r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%[%s]|[()]| WHERE """)


def never_wait(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    """A wrapper for connection.execute_wrapper(). It raises error 3572 where the statement would wait for a row."""
    if many or not isinstance(sql, str) or not isinstance(params, list | tuple):
        return execute(sql, params, many, context)
    if _LOCKING_READ.search(sql):
        sql += " NOWAIT"
    elif (write := _WRITE.match(sql)) and (where := _where(sql)):
        table, (start, earlier_params) = write[1] or write[2], where
        lock = f"SELECT 1 FROM {table}{sql[start:].rstrip('; ')} FOR UPDATE NOWAIT"
        execute(lock, params[earlier_params:], many, context)
    return execute(sql, params, many, context)


def _where(sql: str) -> tuple[int, int] | None:
    """Return the offset of the WHERE that is outside any subquery, and how many parameters come before it."""
    depth = parameters = 0
    for token in _TOKEN.finditer(sql):
        if token[0] == " WHERE " and not depth:
            return token.start(), parameters
        depth += (token[0] == "(") - (token[0] == ")")
        parameters += token[0].replace("%%", "").count("%s")
    return None
