"""Keeps the record of the real site, and says whether this process belongs to a copy of it. See rules.copies.

A copy leaves that record as it found it. It stores a notice beside it, with the time at which it was found out.
Requests and alerts from before that time came with the data.
"""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import translation
from django.utils.crypto import get_random_string
from django.utils.translation import gettext as _

from maintenance import process
from maintenance.models import Control, KeyValue
from maintenance.rules import admission, words
from maintenance.rules import copies as rules
from maintenance.rules.copies import Database, Difference, Member, Record, Settings
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.store import clock, controls, database, file_removals, identity, jobs, key_values, outbox
from maintenance.store.key_values import Kind

_IDENTIFY_AFTER = 60.0
_SELECT = (
    f"SELECT kind, value, seen FROM {KeyValue._meta.db_table} WHERE kind IN ('{Kind.SITE}', '{Kind.COPY}') ORDER BY id"
)

Rows = list[tuple[str, str, float]]


@dataclass(frozen=True)
class Copy:
    differences: list[Difference]
    noticed_at: float = math.inf  # This stays infinite until the notice is stored.
    alert_id: int = 0  # The id of the alert that announced the copy.

    def requested(self, task: Task) -> list[str]:
        """The names, of the task and of its jobs, that a person has asked to run on the copy itself."""
        if math.isinf(self.noticed_at):
            return []
        recent = database.rows(Control).filter(Q(name=task.name) | Q(parent=task.name), forced_at__gte=self.noticed_at)
        names = set(recent.values_list("name", flat=True))
        states = [*jobs.read_named(names & {task.name}).values(), *(jobs.read_jobs(task.name) if names else ())]
        return [state.name for state in states if admission.requested_since(state, self.noticed_at)]

    def holds(self, task: Task) -> bool:
        """Whether no trigger may start this task. The watchdog runs, because it delivers the copy's alert."""
        return task.name != WATCHDOG and not self.requested(task)


class _Confirmed(NamedTuple):
    """When this process last found that it belongs to the real site, and from what."""

    configuration: object
    rows: Rows
    identified_at: float


confirmed: process.PerProcess[dict[str, _Confirmed]] = process.PerProcess(dict)
_this_thread = threading.local()


def current() -> Copy | None:
    """The copy that this site is, or None for the real site. This writes nothing."""
    if _is_ignored():
        return None
    rows = _read()
    return _judge(rows, identity.read_database()) if rows and not _still_confirmed(rows) else None


def check(*, reread: bool = False) -> Copy | None:
    """Like `current`, but for automatic work: it also records the real site, or announces a copy.

    Unless `reread` is set, the real site keeps its answer for a minute. `stops` notices a restore in that minute.
    """
    last, now = confirmed.get().get("last"), clock.now()
    if _is_ignored() or (last and not reread and _still_confirmed(last.rows)) or _still_confirmed(rows := _read()):
        return None
    confirmed.reset()
    found = identity.read_database()
    if copy := _judge(rows, found):
        return _announced(copy, rows, found)
    with database.unless_busy():
        if _follow(rows, found):
            # Another process may have written first, so the stored record is the one that counts.
            rows = _read()
            if copy := _judge(rows, found):
                return copy
            if _followed(rows, found):
                return None
        confirmed.get()["last"] = _Confirmed(identity.configuration(), rows, now)
    return None


def stops(task: Task, state: State, mode: admission.RunMode) -> bool:
    """Whether this run must not start. The state shows if the record has changed, so an ordinary run pays no query."""
    if mode is admission.RunMode.FORCED:
        return False
    last = confirmed.get().get("last")
    copy = check(reread=not last or all(seen != state.site_recorded_at for _kind, _value, seen in last.rows))
    if not copy or task.name == WATCHDOG:
        return False
    return mode.forced or not admission.requested_since(state, copy.noticed_at)


def holds(task: Task) -> bool:
    return bool((copy := check()) and copy.holds(task))


def announce() -> Copy | None:
    """Call this before a person's request is stored, so that a copy can tell it from those that it inherited."""
    return current() and check(reread=True)


def adopt() -> bool:
    """Make this copy the real site. Returns False if it is not a copy."""
    if not current():
        check(reread=True)
        return False
    record = _new_record(identity.read_database())
    with database.writing():
        key_values.put(Kind.SITE, asdict(record))
        _withdraw_notice()
        _withdraw_approvals()
        file_removals.abandon_all()
        # Time spent held is not lateness, so each task's clocks start again, as they do after a pause.
        database.rows(Control).filter(paused=False).update(pause_changed_at=clock.now(), **controls.CHANGED)
    return True


@contextmanager
def ignored() -> Iterator[None]:
    """For a site's tests, which may run on data from production. This thread holds no task and records nothing."""
    before, _this_thread.ignores = getattr(_this_thread, "ignores", False), True
    try:
        yield
    finally:
        _this_thread.ignores = before


def _is_ignored() -> bool:
    return getattr(_this_thread, "ignores", False) or identity.is_test_database()


def _read() -> Rows:
    with database.connection().cursor() as cursor:
        cursor.execute(_SELECT)
        return list(cursor.fetchall())


def _values(rows: Rows, wanted: Kind) -> list[str]:
    return [value for kind, value, _seen in rows if kind == wanted]


def _still_confirmed(rows: Rows) -> bool:
    last = confirmed.get().get("last")
    if not last or abs(clock.now() - last.identified_at) >= _IDENTIFY_AFTER:
        return False
    return (last.rows, last.configuration) == (rows, identity.configuration())


def _judge(rows: Rows, found: Database) -> Copy | None:
    # A restore creates the unique index last. A site that ran meanwhile has its own record beside production's.
    for stored in _values(rows, Kind.SITE):
        record = _decode(json.loads(stored))
        if differences := rules.why_copy(record, identity.here(found, record.salt)):
            for notice in map(json.loads, _values(rows, Kind.COPY)):
                if rules.is_same_database(_decode(notice["copy"]), found):  # A copy of a copy inherits a notice too.
                    return Copy(differences, notice["noticed_at"], notice["alert_id"])
            return Copy(differences)
    return None


def _followed(rows: Rows, found: Database) -> Record | None:
    """The record that the real site should store, or None if the stored one is up to date."""
    if not (stored := _values(rows, Kind.SITE)):
        return _new_record(found)
    record = _decode(json.loads(stored[0]))
    new = rules.followed(record, identity.here(found, record.salt), clock.now())
    return None if new == record else new


def _follow(rows: Rows, found: Database) -> bool:
    """Bring the record up to date. Returns whether it tried to write."""
    record, noticed = _followed(rows, found), _values(rows, Kind.COPY)
    if record or noticed:
        _write_record(rows, record)
    return bool(record or noticed)


@database.retry_on_conflict
def _write_record(rows: Rows, record: Record | None) -> None:
    with database.vendor().short_lock_timeout(), database.writing():
        if record:
            key_values.replace(Kind.SITE, next(iter(_values(rows, Kind.SITE)), None), asdict(record))
        if _values(rows, Kind.COPY):
            _withdraw_notice()


def _announced(copy: Copy, rows: Rows, found: Database) -> Copy:
    if not copy.alert_id:
        with database.unless_busy():
            return _write_notice(copy, next(iter(_values(rows, Kind.COPY)), None), found)
    return copy


@database.retry_on_conflict
def _write_notice(copy: Copy, inherited: str | None, found: Database) -> Copy:
    """Of the processes that find out at the same moment, only the one that stores the notice raises the alert."""
    now = clock.now()
    notice = {"copy": asdict(_new_record(found)), "noticed_at": now, "alert_id": 0}
    with database.writing(), translation.override(None):
        if not key_values.replace(Kind.COPY, inherited, notice):
            return _judge(_read(), found) or copy
        alert_id = outbox.add("", "copy", words.why_copy(copy.differences))
        key_values.put(Kind.COPY, notice | {"alert_id": alert_id})
        _withdraw_approvals()
        controls.nudge(WATCHDOG)
    return replace(copy, noticed_at=now, alert_id=alert_id)


def _withdraw_approvals() -> None:
    """A pass was approved for the site as it was then, and must be approved again on any other."""
    database.rows(Control).exclude(approval=None).update(approval=None, **controls.CHANGED)


def _withdraw_notice() -> None:
    notices = key_values.rows().filter(kind=Kind.COPY.value)
    if notices.delete()[0]:
        with translation.override(None):
            outbox.add("", "recovered", _("This site no longer counts as a copy, so its tasks run by themselves."))


def _new_record(found: Database) -> Record:
    salt = get_random_string(22)
    return rules.first_record(identity.here(found, salt), salt, clock.now())


def _decode(stored: dict[str, Any]) -> Record:
    members = tuple(
        Member(**each | {"settings": Settings(**each["settings"] | {"hosts": tuple(each["settings"]["hosts"])})})
        for each in stored["members"]
    )
    known, addresses = Database(**stored["database"]), tuple(stored["addresses"])
    return replace(Record(**stored), database=known, addresses=addresses, members=members)
