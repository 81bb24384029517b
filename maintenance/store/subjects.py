"""Which jobs a task has, and the names under which they are stored."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from maintenance import conf, text
from maintenance.models import Alert, Control, Fact, FailedItem, Run, TaskState
from maintenance.rules.settle import COUNTERS_KEPT
from maintenance.rules.state import State
from maintenance.store import clock, database, facts, jobs, turns
from maintenance.store.facts import Kind

_LONGEST_NAME = 150
_PAGE = 500
_HASHED = re.compile(r"~[0-9a-f]{12}\Z")


def job_name(task: str, key: str) -> str:
    """ "<task>/<key>". A key that the column could not hold, or tell from another, ends in a hash of itself instead."""
    name = f"{task}/{key}"
    exact = key.isprintable() and key == key.strip() != "" and database.vendor().compares_exactly(key)
    if exact and len(name) <= _LONGEST_NAME and not _HASHED.search(key):
        return name
    readable = re.sub(r"[^ -~]", "?", key).strip()[: max(_LONGEST_NAME - len(task) - 14, 0)]
    return f"{task}/{readable}~{text.digest(key)[:12]}"


def stored_name(name: str) -> str:
    """For a job's name as a person gives it: with its key, or as it is stored."""
    task, _, key = name.partition("/")
    return name if _HASHED.search(key) and len(name) <= _LONGEST_NAME else job_name(task, key)


def sync(task: str, present: Mapping[str, str]) -> None:
    """Given what to store by job's name: add the new jobs, and mark those that have left or come back."""
    known = {
        name: (subject, left_at) for name, subject, left_at in turns.of(task).values_list("name", "subject", "left_at")
    }
    jobs.add([name for name in present if name not in known], present)
    for name, (subject, left_at) in known.items():
        if name in present and (left_at or subject != present[name]):
            database.rows(Control).filter(name=name).update(subject=present[name], left_at=None, **turns.IN_LINE)
    mark_left([name for name, (_, left_at) in known.items() if name not in present and not left_at])
    expired = clock.now() - conf.get().KEEP_FAILURES
    _expire(
        task, [name for name, (_, left_at) in known.items() if name not in present and left_at and left_at < expired]
    )


def put(name: str, subject: str) -> None:
    jobs.add([name], {name: subject})
    database.rows(Control).filter(name=name).update(subject=subject, left_at=None)


def mark_left(names: list[str]) -> None:
    for page in _pages(names):
        database.rows(Control).filter(name__in=page, left_at=None).update(left_at=clock.now(), ready_at=None)


def forget(names: list[str]) -> None:
    """Delete all that is stored under these names, except alerts."""
    for page in _pages(names):
        with database.writing():
            for model in (FailedItem, Run, Fact):
                database.rows(model).filter(task__in=page).delete()
            for each in (TaskState, Control):
                database.rows(each).filter(name__in=page).delete()


def move(state: State, new: str, replaced: State | None, *, paused: bool) -> None:
    """Give all that is stored of one task or job a new name, in place of `replaced`. Call it in a transaction."""
    old, numbers = state.name, {}
    if replaced:  # whoever has read that row must find it changed
        numbers = {name: max(getattr(state, name), getattr(replaced, name)) + 1 for name in ("revision", "fence")}
        for model in (TaskState, Control):
            database.rows(model).filter(name=new).delete()
        carried = list(database.rows(Fact).filter(task=old).values_list("digest", flat=True))
        database.rows(Fact).filter(task=new, digest__in=set(carried)).delete()
    database.rows(TaskState).filter(name=old).update(name=new, **numbers)
    changes = {"parent": new.partition("/")[0]} if "/" in new else {}
    database.rows(Control).filter(name=old).update(name=new, queued_until=0.0, paused=state.paused or paused, **changes)
    if replaced and replaced.forced:
        database.rows(Control).filter(name=new).update(forced_at=replaced.forced_at)
    # Sentry knows the new name as another monitor.
    database.rows(Fact).filter(task=old, kind=Kind.CHECK_IN.value).delete()
    for fact in database.rows(Fact).filter(task=old, kind__in=[Kind.RELEASED.value, Kind.FORGOTTEN.value]):
        database.rows(Fact).filter(pk=fact.pk).update(value=json.dumps(json.loads(fact.value) | {"task": new}))
    for each in (Run, FailedItem, Fact, Alert):
        database.rows(each).filter(task=old).update(task=new)
    turns.put_in_line([new])


def _expire(task: str, names: list[str]) -> None:
    """Their task keeps their totals, since Prometheus reads a counter that falls as a restart."""
    for page in _pages(names):
        with database.writing():
            known = facts.get(Kind.FORGOTTEN, task=task)
            totals, counters = (Counter[str](known.value[key] if known else {}) for key in ("totals", "counters"))
            for state in jobs.read_named(page).values():
                totals.update({key: getattr(state, key) for key in ("runs", "failures", "processed", "items_failed")})
                counters.update(state.tallies.counters)
            kept = dict(sorted(counters.items())[:COUNTERS_KEPT])
            facts.put(Kind.FORGOTTEN, {"task": task, "totals": totals, "counters": kept}, task=task)
            forget([*page])


def _pages(names: list[str]) -> Iterator[Collection[str]]:
    return (names[start : start + _PAGE] for start in range(0, len(names), _PAGE))
