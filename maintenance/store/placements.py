"""Stores each task's Placement.

It is a row of its own, and not part of the state row, for two reasons. A task's jobs share it, and it is written
during a run, when a change to the state row would cost that run its claim.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.conf import settings

from maintenance import text
from maintenance.models import KeyValue
from maintenance.rules.options import Task
from maintenance.rules.placement import Notice, Placement, Seen, move_notice
from maintenance.store import clock, database, key_values, outbox


def setup(task: Task) -> str:
    """Identifies the task's code together with the site's kinds of cache."""
    backends = sorted(f"{alias}={each.get('BACKEND')}" for alias, each in settings.CACHES.items())
    return text.digest(" ".join([task.code, *backends]))[:16]


def read(task: Task) -> Placement:
    """Return the task's Placement. If a run was killed before it could raise its notice, this raises it."""
    return change(task, lambda same: same)


def change(task: Task, how: Callable[[Placement], Placement], notice: Notice | None = None) -> Placement:
    """Apply a change, and give any notice that is owed. When nothing changes, this only reads."""
    path, noted = _note_path(task), Seen()
    with suppress(OSError, ValueError):
        noted = Seen(*json.loads(path.read_text())) if path else noted

    def with_note(old: Placement) -> Placement:
        return how(old.saw(noted, setup(task)) if any(noted) else old)

    placement = _update(task, with_note, lambda new: notice or move_notice(task, new))
    if path and any(noted):
        path.unlink(missing_ok=True)
    return placement


def note_during_run(task: Task, seen: Seen) -> None:
    """Store what a run has shown so far, in case it is killed. The notice waits, as the run may yet use a cache.

    On SQLite a write could fail the run's transaction or wait for it, so the note is a file beside the database.
    """
    if path := _note_path(task):
        path.write_text(json.dumps(seen))
    else:
        _update(task, lambda old: old.saw(seen, setup(task)), lambda new: None)


@database.retry_on_conflict
def _update(task: Task, how: Callable[[Placement], Placement], owed: Callable[[Placement], Notice | None]) -> Placement:
    identity = {"kind": key_values.Kind.PLACEMENT.value, "task": task.task_name, "digest": text.digest("")}
    row = key_values.rows().filter(**identity)
    while True:
        stored = row.values_list("value", flat=True).first()
        old = _decode(stored or "{}")
        new = how(old)
        if (notice := owed(new)) and notice.key not in new.told:
            new = replace(new, told=(*new.told, notice.key))
        if new == old:
            return new
        if stored is None:
            key_values.rows().bulk_create([KeyValue(**identity, value="{}", seen=clock.now())], ignore_conflicts=True)
        # Of several processes that make the same change, only one finds the old value, so only one gives the notice.
        with database.writing():
            if row.filter(value=stored or "{}").update(value=json.dumps(vars(new)), seen=clock.now()):
                if notice and new.told != old.told:
                    outbox.add(task.task_name, "notice", notice.message)
                return new


def _decode(stored: str) -> Placement:
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in json.loads(stored).items()
    }
    return Placement(**fields)


def _note_path(task: Task) -> Path | None:
    prefix = database.vendor().heartbeat_prefix()
    return Path(f"{prefix}-{text.digest(task.task_name)[:12]}.seen") if prefix else None
