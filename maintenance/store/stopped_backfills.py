"""A cancelled backfill is paused, because closing its pass would lose its place and repeat its rows.

Unlike a pause that a person asked for, this one also ends when the backfill is forced or rewound.
"""

from maintenance.store import controls, jobs, key_values
from maintenance.store.key_values import Kind


def stop(name: str) -> bool:
    """Return whether anything changed."""
    was_paused = jobs.read(name).own_pause and not is_stopped(name)
    changed = controls.set_paused(name, True)
    if not was_paused:
        key_values.put(Kind.CANCELLED, jobs.read(name).pause_changed_at, task=name)
    return changed


def restart(name: str) -> None:
    if is_stopped(name):
        controls.set_paused(name, False)


def is_stopped(name: str) -> bool:
    """Whether the pause came from a cancel. A later pause or resume has a later time, and so replaces the cancel."""
    cancelled = key_values.get(Kind.CANCELLED, task=name)
    return cancelled is not None and cancelled.value == jobs.read(name).paused_at
