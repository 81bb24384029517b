"""Removes the files that purges have queued. A purge's own run does it, and the watchdog takes what is left over."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.core.files.storage import storages
from django.db.models import QuerySet

from maintenance import text
from maintenance.batch.files import columns
from maintenance.batch.files.locations import Kind, Location
from maintenance.batch.files.references import DEFAULT, MOST_CHECKED, LastCheck
from maintenance.declare import registry
from maintenance.models import FileRemoval
from maintenance.process import log
from maintenance.run.active import ActiveRun
from maintenance.run.endings import RunFailed
from maintenance.store import clock, copies, database, file_removals, jobs, outbox, schemas

ON_A_COPY = "No files were removed, because this site is a copy, and its storage may be production's."
_DAY = 86400.0
_WATCHDOG_SECONDS = 10.0
_DOWN_AFTER = 2.0  # A storage is left alone for now once it has done nothing but fail for this many seconds.
_LONGEST_WAIT = 600.0
_GIVE_UP_AFTER = 30 * _DAY
_CLOCKS_DIFFER_BY = 60.0


class StorageMoved(Exception):
    """No storage points any longer at the place where a file was."""


def after_purge(run: ActiveRun) -> None:
    """Remove the files of the rows that this task has deleted, in this run or in one that was cut short."""
    queued = file_removals.of_task(run.task.name)
    if not queued.exists():
        return
    if copies.current():
        run.printed = ON_A_COPY
    elif error := _work_off(run, queued, run.request.budget or math.inf):
        run.printed = f"Some files could not be removed yet, and will be tried again. {text.describe(error)}"
        log.warning("%s: %s", run.task.name, run.printed)


def left_over(watchdog: ActiveRun) -> None:
    """Someone who pauses a purge may be about to restore its rows, so its files wait too."""
    due = file_removals.due()
    if names := set(due.values_list("task", flat=True).distinct()):
        off = {name for name, state in jobs.read_named(names).items() if state.paused}
        off |= {name for name in names if name and (task := registry.find(name)) and not task.enabled}
        _work_off(watchdog, due.exclude(task__in=off), math.inf if watchdog.request.mode.forced else _WATCHDOG_SECONDS)


def _work_off(run: ActiveRun, queued: QuerySet[FileRemoval], seconds: float) -> Exception | None:
    """Return the last error, if any file could not be removed."""
    until, error = time.monotonic() + seconds, None
    waiting, is_down = queued.filter(tried_at__lt=clock.now()).order_by("tried_at", "pk"), False
    while not is_down and (page := list(waiting[:MOST_CHECKED])):
        groups = defaultdict(list)
        for each in page:
            groups[each.field, each.location, each.database, each.schemas].append(each)
        for entries in groups.values():
            group = _Group(run, entries)
            group.remove(until)
            error, is_down = group.error or error, is_down or group.is_down
            if time.monotonic() > until:
                return error
        if len(page) < MOST_CHECKED:
            break
    return error


class _Group:
    """Queued files that came from the same column."""

    def __init__(self, run: ActiveRun, entries: list[FileRemoval]) -> None:
        self._run, self._entries = run, entries
        self._names: list[str] = [json.loads(each.name) for each in entries]
        self._finished: list[FileRemoval] = []
        self._unsure: list[FileRemoval] = []
        self._failed: list[FileRemoval] = []
        self._kept: dict[tuple[str, str], list[str]] = defaultdict(list)  # Names, by the task and the reason.
        self.error: Exception | None = None
        self.is_down = False

    def remove(self, until: float) -> None:
        """The queue is updated only at the end. After a crash, the files that have gone are simply not found."""
        try:
            with self._location() as location:
                self._remove_each(location, until)
        except tuple(self._run.request.interrupts):
            raise
        except Exception as error:
            self.error, self.is_down = error, True
        finally:
            self._record()

    def _remove_each(self, location: Location, until: float) -> None:
        last_check = LastCheck(location, self._check_in, first=self._entries[0].database)
        began = worked_at = time.monotonic()
        for index, entry in enumerate(self._entries):
            self._check_in()
            try:
                self._remove(location, last_check, index)
                worked_at = time.monotonic()
            except Exception as error:
                if isinstance(error, (RunFailed, *self._run.request.interrupts)):  # The file is not at fault.
                    raise
                self._failed.append(entry)
                self.error = error
                if time.monotonic() - worked_at > _DOWN_AFTER + last_check.cycle:
                    raise
            if time.monotonic() > max(until, began + last_check.cycle):
                return

    def _remove(self, location: Location, last_check: LastCheck, index: int) -> None:
        entry, name = self._entries[index], self._names[index]
        if reason := location.why_untouchable(name):
            return self._keep(entry, name, reason)
        try:
            modified = location.modified(name)
        except NotImplementedError:
            modified = 0.0
        except SuspiciousOperation:
            return self._keep(entry, name, "its storage refuses the name")
        user = last_check.user_of(name, lambda: self._names[index + 1 :])
        if user is not None:
            is_sure = user == DEFAULT or user == entry.database == self._run.alias
            # Another database may be a replica that lags, or may be about to commit the deletion. So look again later.
            if not is_sure and clock.now() < entry.queued_at + _DAY:
                return self._unsure.append(entry)
            self._count("files_kept")
        elif modified and entry.queued_at + 1 < modified < clock.now() + _CLOCKS_DIFFER_BY:
            # It may be a new upload, whose row has not been committed yet.
            return self._keep(entry, name, "it was written again after its row was deleted")
        elif modified is not None or location.is_link(name):
            location.storage.delete(name)
            self._count("files_removed")
        elif location.kind is not Kind.DISK:
            location.storage.delete(name)  # Some storages call a file missing when they are down. This will raise.
        self._finished.append(entry)
        return None

    def _keep(self, entry: FileRemoval, name: str, reason: str) -> None:
        self._kept[entry.task, reason].append(name)
        self._finished.append(entry)
        self._count("files_kept")

    def _record(self) -> None:
        now, tried = clock.now(), len(self._finished) + len(self._unsure) + len(self._failed)
        if isinstance(self.error, StorageMoved):
            for entry, name in zip(self._entries, self._names, strict=True):
                if entry.failing_since and now > entry.failing_since + _GIVE_UP_AFTER:
                    self._keep(entry, name, f"no storage has pointed at {json.loads(entry.location)} for 30 days")
        # Each wait is as long as all those before it.
        wait = now - max(each.queued_at for each in self._unsure or self._entries)
        with database.writing():
            if self.error:
                untried = self._entries[tried:] if self.is_down else []
                file_removals.postpone(_ids(self._failed), min(wait, _LONGEST_WAIT), self.error)
                # Where the whole group failed at once, it goes to the back of the line.
                file_removals.postpone(_ids(untried), min(wait, _LONGEST_WAIT), self.error, tried=not self._failed)
            file_removals.postpone(_ids(self._unsure), wait)
            file_removals.finish(_ids(self._finished))
            for (task, reason), names in self._kept.items():
                more = f" The same goes for {len(names) - 1:,} more." if len(names) > 1 else ""
                message = f"The file {names[0]!r} of a deleted row was kept, because {reason}.{more}"
                outbox.notify(task, f"file kept: {reason}", message)

    @contextmanager
    def _location(self) -> Iterator[Location]:
        """Find the storage by where it points, so that no file of the same name is removed from some other place."""
        entry = self._entries[0]
        root = json.loads(entry.location)
        with schemas.restored(start_in_public=True):
            schemas.enter(schemas.Schema(*each) for each in json.loads(entry.schemas))
            for storage, is_own in _storages(entry.field):
                if (location := Location(storage)).root == root and (is_own or location.kind is not Kind.UNKNOWN):
                    yield location
                    return
        raise StorageMoved(f"{entry.field} kept its files in {root}, and no storage points there now.")

    def _check_in(self) -> None:
        self._run.request.pace.yield_to_requests()
        self._run.heartbeat.check_in()

    def _count(self, counter: str) -> None:
        self._run.counters[counter] = self._run.counters.get(counter, 0) + 1


def _storages(label: str) -> Iterator[tuple[Any, bool]]:
    """Yield each storage, and whether it is that of the field with this label. The field may have been renamed."""
    for field in sorted(columns.all_file_fields(), key=lambda each: str(each) != label):
        yield field.storage, str(field) == label
    for alias in settings.STORAGES.keys() - {"staticfiles"}:
        yield storages[alias], False


def _ids(entries: list[FileRemoval]) -> list[int]:
    return [each.pk for each in entries]
