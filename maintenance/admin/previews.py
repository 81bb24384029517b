"""What a purge would do, for the admin's pages. A slow or broken rule must not make a page hang or fail."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.apps import apps
from django.contrib.auth import get_permission_codename
from django.db import connections
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance import process, text
from maintenance.admin import display
from maintenance.batch.preview import Preview, preview
from maintenance.batch.sources.orphans import OrphanFiles
from maintenance.declare.batch import Purge
from maintenance.jobs import names
from maintenance.rules import brake, commands, deletions
from maintenance.rules.deletions import Deletions
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import parameters

ON_A_PAGE, BEFORE_A_RUN = 2.0, 5.0  # The seconds for which a request counts.
_GRACE = 1.0  # How much longer it waits for the count to end.
_JOBS_LISTED = 10


@dataclass
class _Count:
    """The previews of a task's jobs, which a thread fills in. An error is given as a sentence."""

    jobs: int | None = None
    found: list[tuple[str, Preview | str]] = field(default_factory=list)
    ended: threading.Event = field(default_factory=threading.Event)


_under_way = process.PerProcess(dict[str, _Count])


def is_purge(task: Task) -> bool:
    return task.is_batch and issubclass(task.body, Purge | OrphanFiles)


def is_shown_unasked(task: Task) -> bool:
    """A preview enters around_run(). If the site wrote that, it may have effects that a page view must not cause."""
    return str(task.body.around_run.__module__).startswith("maintenance.")


def counted(user: Any, task: Task, seconds: float, params: parameters.Given | None = None) -> dict[str, Any]:
    """Count now, and return what preview.html shows."""
    count = _wait_for_count(task, seconds, params)
    found = list(count.found)
    previews = [each for _name, each in found if isinstance(each, Preview)]
    found.sort(key=lambda pair: _rank(pair[1]))
    listed = [
        (name, each.sentences(samples=_may_see(user, each.deletions)) if isinstance(each, Preview) else [each])
        for name, each in found[:_JOBS_LISTED]
    ]
    notes = _unlisted(len(found)) + _sums([each.deletions for each in previews])
    if count.jobs == 0:
        notes.append(_("It has no jobs, so it would delete nothing."))
    elif count.jobs is None or len(found) < count.jobs:
        late = _("Only %(n)d of its %(all)d jobs could be counted in time.") % {"n": len(found), "all": count.jobs or 0}
        advice = _("For a count with more time, %(step)s.") % {"step": commands.step("run", task.name, "--dry-run")}
        notes.append(f"{late if found else _('It could not be counted in time.')} {advice}")
    return _section(task, listed, notes)


def of_each(user: Any, tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """Count several purges, which share the time of one."""
    end, found = time.monotonic() + BEFORE_A_RUN, []
    for index, task in enumerate(tasks):
        found.append(counted(user, task, (end - time.monotonic()) / (len(tasks) - index)) | {"name": task.name})
    return found


def held(user: Any, task: Task, waiting: Sequence[State]) -> dict[str, Any]:
    """Show the passes that wait as the brake counted them, because that is what an approval covers."""
    holds = [(state.name, state.brake.hold) for state in waiting if state.brake.hold]
    holds.sort(key=lambda pair: -(pair[1].items or 0))
    listed = [
        (name, brake.explained(hold, samples=_may_see(user, hold.deletions))) for name, hold in holds[:_JOBS_LISTED]
    ]
    notes = _unlisted(len(holds)) + _sums([hold.deletions for _name, hold in holds])
    if len(holds) > 1:
        notes.append(_("One approval covers all %(n)d jobs that wait.") % {"n": len(holds)})
    return _section(task, listed, notes) | {"counted": display.relative(min(hold.at for _name, hold in holds))}


def _section(task: Task, listed: list[tuple[str, list[str]]], notes: list[str]) -> dict[str, Any]:
    parts = [("" if name == task.name else name, [*map(display.prose, said)]) for name, said in listed]
    return {"parts": parts, "notes": [*map(display.prose, notes)]}


def _rank(found: Preview | str) -> tuple[bool, int]:
    """Errors come first, and then the jobs that would delete the most."""
    return (True, -found.deletions.total) if isinstance(found, Preview) and found.deletions else (False, 0)


def _sums(jobs: Sequence[Deletions | None]) -> list[str]:
    total = sum((Counter(each.deletes) for each in jobs if each), Counter[str]())
    if len(jobs) < 2 or not total:
        return []
    estimate = any(each and each.estimate for each in jobs)
    message = _("Together, these jobs would delete about %(models)s.")
    message = message if estimate else _("Together, these jobs would delete %(models)s.")
    return [message % {"models": deletions.by_model(total)}]


def _unlisted(jobs: int) -> list[str]:
    if (more := jobs - _JOBS_LISTED) <= 0:
        return []
    return [ngettext("%(n)d more job is not listed.", "%(n)d more jobs are not listed.", more) % {"n": more}]


def _may_see(user: Any, found: Deletions | None) -> bool:
    """Samples are the site's data, so they need the permission that its own admin pages need."""
    if not found or not found.model:
        return bool(user.has_perm("maintenance.approve_task"))
    try:
        meta = apps.get_model(found.model)._meta
    except LookupError:  # The model was removed after the brake had counted its rows.
        return False
    return any(user.has_perm(f"{meta.app_label}.{get_permission_codename(verb, meta)}") for verb in ("view", "change"))


def _wait_for_count(task: Task, seconds: float, params: parameters.Given | None) -> _Count:
    """The database ends a slow query, but nothing ends the site's own code. So the count has a thread of its own.

    A request joins a count that is under way, so reloading the page of a task that hangs piles up no threads.
    """
    count, under_way = _Count(), _under_way.get()
    if seconds <= 0:
        return count
    work = partial(_fill, count, task, seconds, params)
    if any(each.in_atomic_block for each in connections.all(initialized_only=True)):
        work()  # Another thread would not see the rows of a test's transaction.
        return count
    key = task.name if params is None else f"{task.name} {id(count)}"
    if (shared := under_way.setdefault(key, count)) is count:
        try:
            process.start_thread(partial(_in_thread, work, count, key), "maintenance-preview")
        except RuntimeError:  # The process may start no more threads.
            return under_way.pop(key)
    shared.ended.wait(seconds + _GRACE)
    return shared


def _in_thread(work: Callable[[], None], count: _Count, key: str) -> None:
    try:
        work()
    finally:
        del _under_way.get()[key]
        count.ended.set()
        connections.close_all()


def _fill(count: _Count, task: Task, seconds: float, params: parameters.Given | None) -> None:
    end = time.monotonic() + seconds
    try:
        jobs = [(job, state) for job, state in names.would_run(task, params) if not state.left_at]
    except (Exception, SystemExit) as error:
        count.jobs, count.found = 1, [(task.name, _failure(error))]
        return
    count.jobs = len(jobs)
    for index, (job, state) in enumerate(jobs):
        if (left := end - time.monotonic()) <= 0:
            return
        try:
            count.found.append((job.name, preview(job, state, left / min(len(jobs) - index, 2))))
        except (Exception, SystemExit) as error:
            count.found.append((job.name, _failure(error)))


def _failure(error: BaseException) -> str:
    return _("It could not be previewed, and a run may fail too: %(error)s") % {"error": text.describe(error)}
