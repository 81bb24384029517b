"""One alert when a problem begins and one when it ends, however much it flickers in between."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple

_REOPENS_WITHIN = 3600.0
_CLEAR_FOR = 600.0


class Problem(NamedTuple):
    kind: str
    task: str = ""  # Empty for a problem of the whole site.
    service: str = ""  # The cluster or channel, if the problem is with one.


class Status(StrEnum):
    OPEN = "open"
    PAUSED = "paused"  # Every job that has the problem is paused.
    OUTDATED = "outdated"  # Its alert no longer tells the truth, so if the problem is still there it gets another.
    CLOSED = "closed"


@dataclass(frozen=True)
class Incident:
    status: Status
    opened_at: float
    flapping: bool = False  # The problem returned within an hour, so it must stay away for a while to count as over.
    clear_since: float | None = None


class Finding(Enum):
    """What the watchdog has found out about one problem."""

    PRESENT = auto()
    PRESENT_BESIDE_PAUSED = auto()  # Some jobs that are paused have it, and so do some that are not.
    SYMPTOM = auto()  # It is present beside a worse problem, and gets its own alert only if it outlasts that one.
    ONLY_PAUSED = auto()  # Only jobs that are paused have it.
    UNKNOWN = auto()  # It does not show, but nothing proves that it is over.
    GONE = auto()


class Change(NamedTuple):
    problem: Problem
    began: bool  # Otherwise it has ended.


def review(
    known: Mapping[Problem, Incident], findings: Mapping[Problem, Finding], now: float
) -> tuple[dict[Problem, Incident], list[Change]]:
    """Return the incidents to keep, and the changes that deserve an alert.

    An incident with no finding is dropped in silence: its task or service was removed, which is no recovery.
    """
    kept, changes = {}, []
    for problem, finding in findings.items():
        incident = known.get(problem)
        if incident and incident.status is Status.CLOSED and now - (incident.clear_since or 0.0) >= _REOPENS_WITHIN:
            incident = None
        if _begins(incident, finding):
            kept[problem] = Incident(Status.OPEN, now, flapping=bool(incident and incident.status is Status.CLOSED))
            changes.append(Change(problem, began=True))
        elif incident and incident.status is not Status.CLOSED:
            kept[problem] = _continued(incident, finding, now)
            if kept[problem].status is Status.CLOSED:
                changes.append(Change(problem, began=False))
        elif incident:
            kept[problem] = incident
    return kept, changes


def _begins(incident: Incident | None, finding: Finding) -> bool:
    if incident is None or incident.status in (Status.CLOSED, Status.OUTDATED):
        return finding in (Finding.PRESENT, Finding.PRESENT_BESIDE_PAUSED)
    # The jobs that had the alert are still paused, so the problem is now some other job's.
    return incident.status is Status.PAUSED and finding is Finding.PRESENT_BESIDE_PAUSED


def _continued(incident: Incident, finding: Finding, now: float) -> Incident:
    if finding is Finding.GONE:
        clear_since = incident.clear_since or now
        if incident.flapping and now - clear_since < _CLEAR_FOR:
            return replace(incident, clear_since=clear_since)
        return replace(incident, status=Status.CLOSED, clear_since=now)
    if finding is Finding.UNKNOWN or incident.status is Status.OUTDATED:
        return replace(incident, clear_since=None)
    return replace(incident, status=Status.PAUSED if finding is Finding.ONLY_PAUSED else Status.OPEN, clear_since=None)
