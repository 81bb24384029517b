"""Files that take their real name only when the run succeeds."""

import glob
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_SUFFIX = ".maintenance-tmp"


class Outputs:
    def __init__(self, *, exclusive: bool) -> None:
        # Without the lock, a fresh draft may be another run's work in progress.
        self._leftover_age = 0.0 if exclusive else 86400.0
        self.mid_pass = False  # Whether earlier runs handled some of this pass's items.
        self._drafts: dict[Path, tuple[Path, IO[Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self._drafts)

    def open(self, path: str | os.PathLike[str], mode: str) -> IO[Any]:
        if self.mid_pass:
            raise RuntimeError(
                "This run resumes a pass, so the file would lack earlier items. Write it in on_pass_end()."
            )
        if mode not in ("w", "wb"):
            raise ValueError(f'run.output() replaces the whole file: use mode "w" or "wb", not {mode!r}.')
        target = Path(path).resolve()
        if target in self._drafts:
            raise ValueError(f"This run has already opened {target}. Keep the file that run.output() gave you.")
        if target.is_dir():
            raise IsADirectoryError(f"run.output() needs the path of a file, and {target} is a folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{target.name[:100]}."
        for leftover in target.parent.glob(f"{glob.escape(prefix)}{'?' * 32}{_SUFFIX}"):
            with suppress(OSError):
                if time.time() - leftover.stat().st_mtime >= self._leftover_age:
                    leftover.unlink()
        draft = target.with_name(f"{prefix}{uuid.uuid4().hex}{_SUFFIX}")
        file: IO[Any] = draft.open("xb") if mode == "wb" else draft.open("x", encoding="utf-8", newline="")
        self._drafts[target] = (draft, file)
        if target.exists():
            shutil.copymode(target, draft)
        return file

    def seal(self) -> None:
        """Put the drafts safely on disk, so that publishing is only a rename."""
        for draft, file in self._drafts.values():
            file.close()
            with draft.open("rb") as written:
                os.fsync(written.fileno())

    def publish(self) -> None:
        for target, (draft, _) in self._drafts.items():
            draft.replace(target)
        self._drafts.clear()

    def discard(self) -> None:
        for draft, file in self._drafts.values():
            with suppress(OSError):
                file.close()
            with suppress(OSError):
                draft.unlink()
        self._drafts.clear()
