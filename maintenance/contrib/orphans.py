"""The ready-made task that removes files which no row refers to."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import PureWindowsPath
from typing import Any, Unpack

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from maintenance import text
from maintenance.batch.sources.orphans import OrphanFiles
from maintenance.contrib import places
from maintenance.contrib.defaults import declare
from maintenance.rules import values, words
from maintenance.rules.options import TaskOptions

_DAY = 86400


class OrphanOptions(TaskOptions, total=False):
    confirm_over: float | str | None


def delete_orphan_files(
    folder: str | os.PathLike[str],
    *,
    older_than: timedelta | str,
    storage: str = "default",
    **options: Unpack[OrphanOptions],
) -> None:
    """Declare `files.delete_orphans_<folder>`, which removes old files there that no FileField refers to."""
    call = f"delete_orphan_files({folder!r}, older_than={older_than!r})"
    try:
        path, seconds = _inside_storage(folder), _age(older_than)
        _require_storage(storage)
    except ValueError as error:
        raise ImproperlyConfigured(f"{call}: {error}") from None
    for option, usable in (("workers", 1), ("atomic", False)):
        if options.get(option, usable) != usable:
            raise ImproperlyConfigured(f"{call}: {option} does not apply to files. Remove it.")

    class DeleteOrphans(OrphanFiles):
        folder, age, storage_alias = path, seconds, storage
        task_name = options.get("name") or _name(storage, path)
        page_size = 1000

        @contextmanager
        def around_run(self) -> Iterator[None]:
            with places.entered(self.run.subject) as place:
                if place.is_database:
                    why = "Files belong to no one database, and all databases are searched anyway. Remove for_each."
                    raise places.refusal(self.run.subject, why)
                yield

    given: Any = {"atomic": False, **options}  # No transaction can bring a file back, so none is held open.
    if "confirm_over" in given:
        DeleteOrphans.confirm_over = given.pop("confirm_over")
    where = f"under {path}/" if path else "in the storage"
    DeleteOrphans.__doc__ = f"Removes files {where} that no row refers to, once they are {words.span(seconds)} old."
    declare(DeleteOrphans, DeleteOrphans.task_name, given, every=_DAY)


def _inside_storage(folder: Any) -> str:
    if not isinstance(folder, str | os.PathLike):
        raise ValueError('the folder must be text, such as "uploads/".')
    given = str(os.fspath(folder)).strip().replace("\\", "/")
    parts = [part for part in given.split("/") if part not in ("", ".")]
    if given.startswith("/") or PureWindowsPath(given).drive or "://" in given or ".." in parts:
        raise ValueError('the folder must be inside the storage. Give it relative to the storage, as in "uploads/".')
    if re.search(r"%[A-Za-z]|[*?\0]", given):
        raise ValueError('the folder cannot be a pattern. Give its fixed start, as "uploads/" for "uploads/%Y/%m/".')
    return "/".join(parts)


def _age(older_than: Any) -> float:
    try:
        seconds = values.age(older_than)
    except ValueError as error:
        raise ValueError(f"older_than {error}.") from None
    if seconds <= 0:
        raise ValueError('older_than must be more than 0, such as "1d", because an upload is saved before its row.')
    return seconds


def _require_storage(storage: Any) -> None:
    if not isinstance(storage, str) or storage not in settings.STORAGES:
        raise ValueError(f"storage must be the name of one of STORAGES. {values.suggest(storage, settings.STORAGES)}")
    if storage == "staticfiles":
        raise ValueError("no row refers to static files, so all of them would go. Name a storage of uploads.")


def _name(storage: str, path: str) -> str:
    whole = "/".join(filter(None, ["" if storage == "default" else storage, path]))
    slug = re.sub(r"[^\w-]+", "_", whole)
    return "_".join(filter(None, ["files.delete_orphans", slug if len(slug) <= 80 else text.digest(whole)[:12]]))
