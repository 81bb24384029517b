"""Reads and writes the incidents that rules/incidents.py reviews."""

from collections.abc import Mapping
from dataclasses import asdict

from maintenance import models
from maintenance.rules.incidents import Incident, Problem, Status
from maintenance.store import database


def read() -> dict[Problem, Incident]:
    return {
        Problem(row.kind, row.task, row.service): Incident(
            Status(row.status), row.opened_at, row.flapping, row.clear_since
        )
        for row in database.rows(models.Incident).order_by("id")
    }


def write(before: Mapping[Problem, Incident], after: Mapping[Problem, Incident]) -> None:
    """Store the differences. Only the watchdog calls this, in a transaction that is fenced."""
    rows = database.rows(models.Incident)
    for problem in before.keys() - after.keys():
        rows.filter(**problem._asdict()).delete()
    for problem, incident in after.items():
        if incident != before.get(problem):
            rows.update_or_create(**problem._asdict(), defaults=asdict(incident) | {"status": incident.status.value})
