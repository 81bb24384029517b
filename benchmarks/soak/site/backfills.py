"""Backfills whose ordering column visitors change, and the gate that a migration would wait at."""

import os
from functools import cache
from random import randrange
from types import SimpleNamespace

from django.apps import apps
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.state import ProjectState

from benchmarks.soak import terms
from benchmarks.soak.site import aim
from benchmarks.soak.site.models import Receipt, Row
from maintenance.migration import RequireFinished

_MOVED_AT_ONCE = 6


def latest():
    """The name of the backfill that handled a row last."""
    row = Row.objects.filter(pk=aim.handled_key(terms.BACKFILLS)).first()
    return row.task if row else terms.backfill(0)


def move(visitor):
    """Move a few rows to any place in the ordering: behind the cursor, ahead of it or past the end of the pass."""
    keys = list(Row.objects.filter(task=latest()).order_by("?").values_list("pk", flat=True))
    own = sorted([key for key in keys if key % 2 == (visitor == "steady")][:_MOVED_AT_ONCE])
    for key in own:
        Row.objects.filter(pk=key).update(rank=randrange(-2, 3))
    return dict.fromkeys(own)


def try_gate(name):
    """When the gate is first found open, leave a receipt that says how many rows had been handled by then."""
    if Receipt.objects.filter(task=terms.gate(name)).exists():
        return
    try:
        editor = SimpleNamespace(connection=connection)
        RequireFinished(name, unless_empty="soak.Row").database_forwards("soak", editor, _state(), _state())
    except CommandError:
        return
    handled = Receipt.objects.filter(task=name).values("number").distinct().count()
    Receipt.objects.create(task=terms.gate(name), number=handled)


def try_gates():
    for storm in range(int(os.environ["SOAK_STORMS"])):
        try_gate(terms.backfill(storm))


@cache
def _state():
    return ProjectState.from_apps(apps)
