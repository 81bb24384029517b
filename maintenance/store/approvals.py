"""Stores approvals, and the running total of a task's jobs. Both are in control rows, so no run is disturbed."""

from collections.abc import Mapping

from django.db.models import F

from maintenance.models import Control, Incident
from maintenance.rules.brake import Approval
from maintenance.rules.health import Health
from maintenance.rules.incidents import Status
from maintenance.rules.round_total import RoundTotal
from maintenance.store import codec, database, turns
from maintenance.store.controls import CHANGED
from maintenance.store.database import retry_on_conflict


@retry_on_conflict
def give(approvals: Mapping[str, Approval]) -> None:
    """Store these approvals, by the name of the task or job. Either all are stored, or none is."""
    with database.writing():
        for name, approval in sorted(approvals.items()):
            database.rows(Control).filter(name=name).update(approval=codec.encode("approval", approval), **CHANGED)
            turns.put_in_line([name])


@retry_on_conflict
def outdate_alert(task: str) -> None:
    """Have the watchdog alert again if the task still waits for approval at its next run."""
    alerted = database.rows(Incident).filter(task=task, kind=Health.NEEDS_APPROVAL.value, status=Status.OPEN.value)
    alerted.update(status=Status.OUTDATED.value)


def read_round(task: str) -> RoundTotal:
    stored = database.rows(Control).filter(name=task).values_list("round_total", flat=True).first()
    total: RoundTotal = codec.decode("round_total", stored)
    return total


@retry_on_conflict
def replace_round(task: str, old: RoundTotal, new: RoundTotal) -> bool:
    """Return False if another job has changed the total since `old` was read."""
    row = database.rows(Control).filter(name=task)
    with database.writing():
        row.update(round_total=F("round_total"))  # The write locks the row, and makes the next read current.
        return read_round(task) == old and bool(row.update(round_total=codec.encode("round_total", new)))
