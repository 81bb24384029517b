"""Stores heartbeats, which extend a run's lease without disturbing that run.

A heartbeat is written to the control row, except on SQLite. There, any write can fail the run's transaction or open
cursor, and the run's transaction blocks every write. So on SQLite a heartbeat is a file beside the database.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from maintenance import text
from maintenance.models import Control, TaskState
from maintenance.store import clock, database
from maintenance.store.database import retry_on_conflict


@retry_on_conflict
def write(name: str, fence: int, lease: float, *, hung: bool) -> None:
    until = clock.now() + lease
    if path := _path(name, fence):
        draft = path.with_suffix(f".{os.getpid()}.new")  # An isolated run and its supervisor both write.
        draft.write_text(json.dumps([until, hung]))
        draft.replace(path)
    else:
        rows = database.rows(Control).filter(name=name, beat_fence__lte=fence)
        rows.update(beat_fence=fence, beat_until=until, beat_hung=hung)


def write_as_run(name: str, fence: int, lease: float) -> None:
    """Extend the lease over the run's own connection, which may be in a transaction.

    The row then stays locked until the run commits. So this writes the state row, whose lock keeps a successor out,
    and not the control row, whose lock would hold up a visitor's nudge.
    """
    database.rows(TaskState).filter(name=name, fence=fence).update(lease_until=clock.now() + lease)


def reject_heartbeats(name: str, fence: int) -> bool:
    """Refuse any later heartbeat of this run. Returns False, and changes nothing, if it has just renewed its lease."""
    if _path(name, fence):
        return not (beat := read_file(name, fence)) or beat[0] <= clock.now()
    rows = database.rows(Control).filter(name=name)
    lapsed = rows.exclude(beat_fence=fence, beat_until__gt=clock.now())
    return bool(lapsed.update(beat_fence=fence + 1, beat_until=0.0, beat_hung=False))


def read_file(name: str, fence: int) -> tuple[float, bool] | None:
    if path := _path(name, fence):
        with suppress(OSError, ValueError):
            until, hung = json.loads(path.read_text())
            return until, hung
    return None


def remove_file(name: str, fence: int) -> None:
    if path := _path(name, fence):
        with suppress(OSError):
            path.unlink()


def _path(name: str, fence: int) -> Path | None:
    prefix = database.vendor().heartbeat_prefix()
    return Path(f"{prefix}-{text.digest(name)[:12]}-{fence}.beat") if prefix else None
