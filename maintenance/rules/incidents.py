"""One alert when a problem begins and one when it ends, however much it flickers in between."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

_REOPENS_WITHIN = 3600.0
_CLEAR_FOR = 600.0

# By subject, then by problem: {"open": bool, "flapping": bool, "clear_since": time}
Incidents = dict[str, dict[str, dict[str, Any]]]


class Change(NamedTuple):
    subject: str
    problem: str
    opened: bool


def review(
    known: Incidents,
    holding: Mapping[str, Collection[str]],
    frozen: Collection[str],
    now: float,
    apart: Mapping[str, Collection[str]] | None = None,
) -> tuple[Incidents, list[Change]]:
    """`holding` lists each subject's problems, worst first. Subjects in neither list are forgotten.

    `apart` lists those that are no symptom of the worst, because other jobs have them.
    """
    kept = {subject: known[subject] for subject in frozen if subject in known}
    changes = []
    for subject, problems in holding.items():
        incidents = {}
        for problem, incident in known.get(subject, {}).items():
            if problem in problems and incident["open"]:
                incidents[problem] = {**incident, "clear_since": None}
            elif incident["open"]:
                clear_since = incident["clear_since"] or now
                still_open = incident["flapping"] and now - clear_since < _CLEAR_FOR
                incidents[problem] = {**incident, "open": still_open, "clear_since": clear_since if still_open else now}
                if not still_open:
                    changes.append(Change(subject, problem, opened=False))
            elif now - incident["clear_since"] < _REOPENS_WITHIN:
                incidents[problem] = incident
        # Lesser problems are mostly the worst one's symptoms. They get their turn if they outlast it.
        for problem in [*list(problems)[:1], *(apart or {}).get(subject, ())]:
            if not incidents.get(problem, {}).get("open"):
                incidents[problem] = {"open": True, "flapping": problem in incidents, "clear_since": None}
                changes.append(Change(subject, problem, opened=True))
        if incidents:
            kept[subject] = incidents
    return kept, changes
