"""Where a storage keeps its files, so that names from different storage objects can be compared."""

import errno
import os
import posixpath
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.core.files.storage import FileSystemStorage

_MOST_LINKS = 10
_DJANGOS_LISTDIR = FileSystemStorage.listdir


class Kind(Enum):
    DISK = auto()
    BUCKET = auto()  # This covers the S3, Google Cloud and Azure back ends of django-storages.
    UNKNOWN = auto()  # The storage could wrap any other, or put a prefix before its names.


class Location:
    """A storage as it is now. The folder of a django-tenants storage follows the current schema."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        self._real_folder = lru_cache(1000)(os.path.realpath)
        if folder := _folder(storage):
            self.kind, self._folder, self.root = Kind.DISK, folder, os.path.realpath(folder)
        elif bucket := getattr(storage, "bucket_name", None) or getattr(storage, "azure_container", None):
            self.kind, self.root = Kind.BUCKET, f"{bucket}:/{getattr(storage, 'location', None) or ''}"
        else:
            self.kind, self.root = Kind.UNKNOWN, f"{storage.__class__.__module__}.{storage.__class__.__qualname__}"

    def address(self, name: str) -> str:
        """Return a text that is equal for all names of one file, in all storages of this kind."""
        if self.kind is not Kind.DISK:
            return posixpath.normpath(f"{self.root}/{name}")
        # Django resolves ".." before the system resolves links, so the same order is kept here.
        return self._resolved(os.path.normpath(os.path.join(self._folder, name.replace("\0", ""))))

    def addresses_used(self, name: str) -> Iterator[str]:
        """Yield the name's address and, if that is a symbolic link, each address that the link leads through."""
        yield (address := self.address(name))
        for _ in range(_MOST_LINKS if self.kind is Kind.DISK else 0):
            try:
                address = self._resolved(os.path.join(os.path.dirname(address), os.readlink(address)))
            except (OSError, ValueError):
                return
            yield address

    def may_be_same(self, one: str, other: str) -> bool:
        """Judge two addresses that are equal once folded. Only a disk can show that they are two files."""
        try:
            return one == other or self.kind is not Kind.DISK or os.path.samefile(one, other)
        except (OSError, ValueError):
            return True

    def why_untouchable(self, name: str) -> str:
        """Say why nothing may be removed under this name, or return "" if it is an ordinary name."""
        plain = posixpath.normpath(name.replace("\\", "/"))
        if "\0" in name or plain == "." or plain.split("/")[0] == "..":
            return "its name does not lead to a file inside the storage"
        if self.kind is not Kind.DISK:
            return ""
        path, start = os.path.normpath(os.path.join(self._folder, name)), os.path.join(self._folder, "")
        if (inside := path.removeprefix(start)) == path:
            return "its name does not lead to a file inside the storage"
        # The cache is not used here, because a folder may have been replaced by a link since it was last resolved.
        folder = self.root
        for part in inside.split(os.sep)[:-1]:
            if os.path.islink(folder := os.path.join(folder, part)):
                return "its path leads through a symbolic link"
        return "it is a folder" if os.path.isdir(os.path.join(self.root, inside)) else ""

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yield the name of each entry of the folder, and whether that entry is a folder."""
        if getattr(self.storage.listdir, "__func__", None) is _DJANGOS_LISTDIR:
            # This gives what listdir() would, without holding all of a large folder in memory.
            with os.scandir(self.storage.path(folder)) as entries:
                yield from ((entry.name, entry.is_dir()) for entry in entries)
        else:
            folders, files = self.storage.listdir(folder)
            yield from ((name, True) for name in folders)
            yield from ((name, False) for name in files)

    def is_link(self, name: str) -> bool:
        return self.kind is Kind.DISK and os.path.islink(os.path.join(self.root, name))

    def modified(self, name: str) -> float | None:
        """Return when the file was last written, or None if there is no such file."""
        try:
            return float(self.storage.get_modified_time(name).timestamp())
        except OSError as error:
            if not (isinstance(error, FileNotFoundError | NotADirectoryError) or error.errno == errno.ENAMETOOLONG):
                raise
            self._require_mounted(name)
            return None
        except (NotImplementedError, SuspiciousOperation):
            raise
        except Exception:  # Each remote storage has its own exception for a missing file.
            if self.storage.exists(name):
                raise
            return None

    def _require_mounted(self, name: str) -> None:
        """Each file seems to be missing from a disk that is not mounted. Django itself never removes a folder."""
        if isinstance(self.storage, FileSystemStorage) and not os.path.isdir(os.path.dirname(self.address(name))):
            with suppress(FileNotFoundError), os.scandir(self.root) as entries:
                if next(entries, None):
                    return
            raise OSError(
                f"The storage's folder {self.root} is missing or empty. Mount its disk. If its files are really gone, "
                "put any file into that folder."
            )

    def _resolved(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)


def folded(text: str) -> str:
    """Remove the differences that the file systems of macOS and Windows ignore."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFD", text).casefold()


def _folder(storage: Any) -> str:
    """Return the folder under which the storage keeps each file by its plain name, or "" if it has no such folder."""
    try:
        folder = os.path.normpath(storage.path(""))
        return str(folder) if os.fspath(storage.path("a/b.c")) == os.path.join(folder, "a", "b.c") else ""
    except (NotImplementedError, AttributeError):
        return ""
