"""The files under a folder that no row refers to, as a source of items."""

import os
import posixpath
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from django.conf import settings
from django.core.files.storage import FileSystemStorage, storages

from maintenance import text
from maintenance.batch.files import removal
from maintenance.batch.files.locations import Kind, Location
from maintenance.batch.files.references import Candidates, LastCheck
from maintenance.batch.sources.base import GONE, Handled, Handler
from maintenance.batch.sources.values import SortedSource
from maintenance.declare.batch import Batch
from maintenance.models import FailedItem
from maintenance.rules.deletions import Deletions
from maintenance.rules.progress import Cursor, Position
from maintenance.run.endings import RunFailed
from maintenance.store import clock, copies, database, file_removals, key_values, listings
from maintenance.store.listings import Listing

_SAMPLES = 5
_UNSEEN = "Only file fields count as references. A file that is named only in text, HTML or JSON would be deleted."
# Why a file is passed over, by the name of the run's counter.
_PASSED_OVER = {
    "hidden_kept": "Files and folders that stay because their names start with a dot: {:,}.",
    "links_kept": "Symbolic links, which stay and are not followed: {:,}.",
    "unreadable_kept": "Files and folders that stay because they cannot be read: {:,}.",
    "odd_names_kept": "Files and folders that stay because the storage could take their names for others: {:,}.",
}


class OrphanFiles(Batch):
    """The base of delete_orphan_files(). Its source lists the files, and checks each before the handler's call."""

    folder: str  # With no slash at either end. It is empty for the whole storage.
    age: float
    storage_alias: str
    task_name: str
    confirm_over = "auto"

    def items(self) -> Any:
        raise NotImplementedError

    def process_page(self, items: Sequence[str], /) -> None:
        for name in items:
            storages[self.storage_alias].delete(name)

    def on_pass_end(self) -> None:
        listings.forget(self.run._active.task.name)


class _OutOfTime(Exception):
    """A preview has used up its time."""


class OrphanSource(SortedSource):
    model, deletes = file_removals.ORPHAN, True

    def __init__(self, batch: OrphanFiles) -> None:
        super().__init__()
        self._batch, self._location = batch, Location(storages[batch.storage_alias])
        self._run = getattr(batch.run, "_active", None)  # A preview has no run.
        self.alias = database.alias()
        self._place = f"{self._location.root} {batch.folder}"
        self.order = f"orphans {self._place} {batch.age}"
        self._listing: Listing | None = None
        self._is_stored = False
        self._passed_over: Counter[str] = Counter()
        self._last_check = LastCheck(self._location, batch.run.check_in)
        self._uncounted: set[str] = set()  # Files that were removed by a page which then failed.
        self._refuse_unsafe_folder()

    @property
    def first_pass_needs_approval(self) -> bool:  # type: ignore[override]
        """A pass that found nothing showed nobody anything, and another folder may hold other kinds of file."""
        return not key_values.get(key_values.Kind.SWEPT, self._place, self._batch.task_name)

    @property
    def shortest_run(self) -> float:
        return self._last_check.cycle

    def begin(self, last: Cursor) -> Cursor:
        """The cursor's end only names the pass. The folder is not listed until its files are asked for."""
        return Cursor(self.order, end=Position(uuid.uuid4().hex))

    def is_at_end(self, cursor: Cursor) -> bool:
        return self._listing is not None and not self.items_left(cursor)

    def items_left(self, cursor: Cursor) -> int:
        return self._listed(cursor).count_after(_last_name(cursor))

    def following(self, cursor: Cursor, skip: int, count: int) -> list[Any]:
        return list(islice(self._listed(cursor).after(_last_name(cursor), skip), count))

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        return [name if name is not GONE and self._may_exist(name) else GONE for name in self.keys_of(entries)]

    def handle(self, items: Any, handler: Handler, *, retry: bool) -> Handled:
        if self._is_copy():
            return Handled(0)
        if not retry:
            self._remember_listing()
        for name in items:
            if name not in self._uncounted and self._is_still_orphan(name, retry):
                handler([name])
                self._uncounted.add(name)
        removed = self._uncounted.intersection(items)
        self._uncounted -= removed
        return Handled(len(removed))

    def preview(self, cursor: Cursor, seconds: float) -> Deletions:
        """A run needs the whole listing anyway, so only a preview outside a run is limited in time."""
        until = time.monotonic() + seconds
        try:
            listing, is_whole = (self._listed(cursor), True) if self._run else self._list("", until)
        except _OutOfTime:
            return Deletions(estimate=True, notes=[_UNSEEN])
        count = listing.count_after(_last_name(cursor))
        notes = [_PASSED_OVER[why].format(number) for why, number in self._passed_over.items()]
        if is_whole and not listing.files_in_folder:
            notes.append(f"The storage has no files under {self._batch.folder + '/'!r}.")
        return Deletions(
            roots=count,
            files=count,
            table=listing.files_in_folder,
            samples=list(islice(listing.after(_last_name(cursor)), _SAMPLES)),
            estimate=not is_whole,
            notes=[*notes, _UNSEEN] if count else notes,
        )

    def _remember_listing(self) -> None:
        """This waits until the pass may go ahead, so that a pass which awaits approval is counted afresh each time."""
        if self._run and self._listing and not self._is_stored:
            key_values.put(key_values.Kind.SWEPT, True, self._place, self._batch.task_name)
            for write in self._listing.writes():
                self._run.request.pace.between_transactions(one_writer=database.vendor().one_writer)
                self._run.heartbeat.check_in(finishing=True)
                write()
            self._is_stored = True

    def _listed(self, cursor: Cursor) -> Listing:
        if self._listing is None:
            task, token = self._run.task.name if self._run else "", cursor.end.key if cursor.end else ""
            if self._is_copy():
                self._listing = Listing.of(task, token, 0, [])
            elif stored := Listing.read(task, token):
                self._listing, self._is_stored = stored, True
            else:
                self._listing, _ = self._list(token)
                if self._listing.size:  # A run that finds nothing stays idle, which it cannot with a counter.
                    self._batch.run.report(**self._passed_over)
        return self._listing

    def _list(self, token: str, until: float = float("inf")) -> tuple[Listing, bool]:
        """Find the orphans, and say whether there was time to look at every file."""
        began, is_whole = time.monotonic(), True

        def while_there_is_time(names: Iterator[str], share: float) -> Iterator[str]:
            nonlocal is_whole
            for index, name in enumerate(names):
                if not index % 100:
                    self._batch.run.check_in()
                if index and time.monotonic() > began + (until - began) * share:
                    is_whole = False
                    return
                yield name

        def check_in() -> None:
            self._batch.run.check_in()
            if time.monotonic() > until:
                raise _OutOfTime

        with Candidates(self._location) as candidates:
            candidates.add(while_there_is_time(self._walk(), 0.4))
            if files_in_folder := len(candidates):
                candidates.search(check_in)
            names = filter(self._is_readable_old_file, while_there_is_time(iter(candidates), 1.0))
            listing = Listing.of(self._run.task.name if self._run else "", token, files_in_folder, names)
        return listing, is_whole

    def _walk(self) -> Iterator[str]:
        waiting = [self._batch.folder]
        while waiting:
            self._batch.run.check_in()
            try:
                for entry, is_folder in self._location.entries(folder := waiting.pop()):
                    name = posixpath.join(folder, entry)
                    if why := self._why_passed_over(name, entry, is_folder):
                        self._passed_over[why] += 1
                    elif is_folder:
                        waiting.append(name)
                    else:
                        yield name
            except FileNotFoundError:  # Nothing has been uploaded yet, or the folder has just been removed.
                continue
            except PermissionError as error:
                if folder == self._batch.folder:
                    raise
                self._pass_over_unreadable(error)
            except (NotImplementedError, NotADirectoryError) as error:
                raise self._refusal(f"The storage cannot list it. {error}") from error

    def _why_passed_over(self, name: str, entry: str, is_folder: bool) -> str:
        # A remote storage tidies up a name before it uses it, and so would delete some other file.
        if self._location.kind is not Kind.DISK and (entry in ("", ".", "..") or "\\" in entry or "/" in entry):
            return "odd_names_kept"
        if entry.startswith("."):  # Such a file, like .htaccess or .gitkeep, is rarely an upload.
            return "hidden_kept"
        return "links_kept" if is_folder and self._location.is_link(name) else ""

    def _pass_over_unreadable(self, error: PermissionError) -> None:
        """One folder such as lost+found must not stop the whole sweep."""
        self._passed_over["unreadable_kept"] += 1
        if self._passed_over["unreadable_kept"] == 1:
            self._batch.run.notify("unreadable", f"Some files cannot be read, so they stay. {text.describe(error)}")

    def _is_readable_old_file(self, name: str) -> bool:
        try:
            return self._is_old_file(name)
        except PermissionError as error:
            self._pass_over_unreadable(error)
            return False

    def _is_old_file(self, name: str) -> bool:
        if self._location.is_link(name):
            self._passed_over["links_kept"] += 1
            return False
        try:
            modified = self._location.modified(name)
        except NotImplementedError as error:
            raise self._refusal("The storage cannot tell how old a file is.") from error
        return modified is not None and modified < clock.now() - self._batch.age

    def _is_still_orphan(self, name: str, retry: bool) -> bool:
        def upcoming() -> Iterator[str]:
            return self._listing.after(name) if self._listing and not retry else iter(())

        if self._location.why_untouchable(name) or not self._is_old_file(name):
            return False
        return self._last_check.user_of(name, upcoming) is None

    def _may_exist(self, name: str) -> bool:
        try:
            return name.startswith(posixpath.join(self._batch.folder, "")) and self._location.modified(name) is not None
        except Exception:  # The retry will meet the same error, and record it.
            return True

    def _is_copy(self) -> bool:
        if is_copy := bool(self._run and copies.current()):
            self._batch.run._active.printed = removal.ON_A_COPY
        return is_copy

    def _refuse_unsafe_folder(self) -> None:
        location, folder = self._location, self._batch.folder
        if isinstance(location.storage, FileSystemStorage) and not location.storage.base_location:
            raise self._refusal("MEDIA_ROOT is not set, so the storage is the current directory. Set MEDIA_ROOT.")
        if location.kind is Kind.DISK:
            swept = os.path.normpath(os.path.join(location.root, folder))
            if os.path.realpath(swept) != swept:
                raise self._refusal(
                    "It leads through a symbolic link, which is not followed. Add a storage for the real folder to "
                    "STORAGES, and pass its name as `storage`."
                )
            for setting in ("BASE_DIR", "STATIC_ROOT"):
                held = getattr(settings, setting, None)
                if held and os.path.join(os.path.realpath(held), "").startswith(os.path.join(swept, "")):
                    raise self._refusal(
                        f"It contains {setting}, whose files are not uploads. Name a folder of uploads."
                    )

    def _refusal(self, why: str) -> RunFailed:
        where = f"{self._batch.folder + '/'!r} of the storage {self._batch.storage_alias!r}"
        return RunFailed(f"No file was removed from the folder {where}. {why}")


def _last_name(cursor: Cursor) -> str:
    return str(cursor.after.key) if cursor.after else ""
