"""The file in which tasks say what they do. It outlives their processes and needs no database."""

import json
import os
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path


def write(event, **details):
    # On Linux all processes share the monotonic clock, and one appending write is never split.
    entry = {"event": event, "at": time.monotonic(), "pid": os.getpid(), "host": os.environ["SOAK_HOST"], **details}
    with open(Path(os.environ["SOAK_FOLDER"], "journal"), "ab", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


@dataclass
class Run:
    task: str
    trigger: str
    host: str
    pid: int
    began: float
    steps: list[float] = field(default_factory=list)  # when it did a piece of work
    check_ins: list[float] = field(default_factory=list)  # when it made each check_in() that then returned
    hangs: list[int] = field(default_factory=list)  # the jobs on which it hung
    hung_at: list[float] = field(default_factory=list)
    pass_ends: list[int] = field(default_factory=list)  # the numbers on the receipts of its on_pass_end()
    ended: float | None = None
    ending: str = ""  # status/reason
    start_up: float = 0.0  # how long an isolated run's process took to load, before `began`

    @property
    def last_step(self):
        return self.steps[-1] if self.steps else self.began

    @property
    def failed(self):
        return not self.ending or self.ending.startswith("failed")

    def __str__(self):
        return f"{self.task} on {self.host}:{self.pid} from {self.began:.2f}"


class Journal:
    """Reads the file as it grows."""

    def __init__(self, folder):
        self._path = folder / "journal"
        self._path.touch()
        self._offset = 0
        self._runs, self._alerts = {}, []
        self._guard = threading.Lock()

    def runs(self, task=None):
        """In the order in which they began."""
        self._read()
        return sorted((run for run in list(self._runs.values()) if task in (None, run.task)), key=lambda run: run.began)

    def alerts(self):
        """Every delivery, repeats included."""
        self._read()
        return list(self._alerts)

    def _read(self):
        with self._guard, self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self._add(json.loads(line))

    def _add(self, entry):
        match entry["event"]:
            case "began":
                details = (entry[key] for key in ("task", "trigger", "host", "pid", "at"))
                self._runs[entry["run"]] = Run(*details, start_up=entry["start_up"])
            case "step":
                self._runs[entry["run"]].steps.append(entry["at"])
                if "checked_in" in entry:
                    self._runs[entry["run"]].check_ins.append(entry["checked_in"])
            case "hang":
                self._runs[entry["run"]].hangs.append(entry["job"])
                self._runs[entry["run"]].hung_at.append(entry["at"])
            case "pass_end":
                self._runs[entry["run"]].pass_ends.append(entry["number"])
            case "ended" if run := self._runs.get(entry["run"]):
                run.ended, run.ending = entry["at"], entry["ending"]
            case "alert":
                self._alerts.append(entry)
