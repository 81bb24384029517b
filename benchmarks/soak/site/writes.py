"""The view through which visitors write the rows that the tasks work on. It takes no lock but those of its writes."""

import time

from django.db import Error, IntegrityError, connection, transaction
from django.db.models import F
from django.http import HttpResponse

from benchmarks.soak import terms
from benchmarks.soak.site import aim, backfills, threads
from benchmarks.soak.site.models import Account, Cart, Line, Thread, Token, Write

_MODELS = {**dict.fromkeys(terms.SAVING, Account), "tokens": Token, "carts": Cart, terms.TREES: Thread}
_DUE_ROWS = 8  # of each visitor, for each task
_MYSQL_LOST = (0, 1053, 2003, 2006, 2013)  # closed already, a shutdown, refused, gone, and lost in a query
_THINKING = 0.015  # between a transaction's statements, so that the tasks meet uncommitted writes


def write(request, task, action, visitor, number):
    """Answers with the number of rows changed, or with 503 and the database's error."""
    if connection.connection and not connection.is_usable():  # kept since a nudge, and broken by an earlier fault
        connection.close()
    try:
        if task == terms.BACKFILLS:
            backfills.try_gate(backfills.latest())
        with transaction.atomic():
            changed = _change(task, action, visitor)
            time.sleep(_THINKING)
            Write.objects.bulk_create(
                Write(request=request.path, task=task, action=action, row=row, seen=seen)
                for row, seen in changed.items()
            )
    except Error as error:
        if isinstance(error, IntegrityError) and action in ("reply", "react"):
            return HttpResponse("0")  # The purge has just deleted the parent.
        return HttpResponse(terms.CONNECTION_LOST if _is_lost(error) else str(error), status=503)
    finally:
        connection.close()  # a kept one could fail a request long after the fault that broke it
    return HttpResponse(str(len(changed)))


def _change(task, action, visitor):
    if task == terms.BACKFILLS:
        return backfills.move(visitor)
    due = _MODELS[task].objects.filter(task=task, visitor=visitor, due=True).order_by(aim.handled_row_first(task), "pk")
    return insert(due, task, visitor) if action == "insert" else _CHANGES[action](due)


def _is_lost(error):
    if connection.vendor == "postgresql":
        state = getattr(error.__cause__, "sqlstate", None)
        # The driver's own errors have no state. Class 08 is a broken connection, and 57P a server that is going away.
        return state is None or state.startswith(("08", "57P"))
    return connection.vendor == "mysql" and error.args[0] in _MYSQL_LOST


def insert(due, task, visitor):
    if due.model is Thread:
        return {} if due.exists() else threads.start(visitor)
    # One by one, since MySQL returns no keys from a bulk insert.
    rows = [due.model.objects.create(task=task, visitor=visitor) for _ in range(_DUE_ROWS - due.count())]
    if due.model is Cart:
        Line.objects.bulk_create(Line(cart=cart) for cart in rows)
    return dict.fromkeys(row.pk for row in rows)


def update(due, field="updates", amount=1):
    """Two rows, against the order in which a page takes them, which invites a deadlock."""
    changed = {}
    for row in sorted({row.pk for row in (due.first(), due.order_by("?").first()) if row}, reverse=True):
        if due.filter(pk=row).update(**{field: F(field) + amount}):
            changed[row] = None
        time.sleep(_THINKING)
    return changed


def deposit(due):
    return update(due, "balance", terms.DEPOSIT)


def withdraw(due):
    """Takes the first due row out of items(). For a purge that revives the row which it would delete next."""
    if not (row := due.first()):
        return {}
    if due.model is Cart:
        Line.objects.filter(cart=row).update(updates=F("updates") + 1)
        time.sleep(_THINKING)
    if not due.filter(pk=row.pk).update(due=False):
        return {}  # the purge came first
    if due.model is Thread:
        return {row.pk: threads.size(row)}
    return {row.pk: Account.objects.get(pk=row.pk).audits if due.model is Account else None}


def delete(due):
    if not (row := due.first()):
        return {}
    changed = {row.pk: row.changes}
    return changed if row.delete()[0] else {}


_CHANGES = {"update": update, "deposit": deposit, "withdraw": withdraw, "delete": delete, **threads.CHANGES}
