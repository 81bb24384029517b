"""When a failed item is really tried again, which depends on its task as well."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from django.utils.translation import gettext as _

from maintenance import operations
from maintenance.admin import display
from maintenance.declare import registry
from maintenance.models import FailedItem
from maintenance.rules import activity, admission
from maintenance.rules.admission import Wait
from maintenance.rules.health import HealthContext
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.store import clock, copies, jobs


def next_tries(items: Collection[FailedItem]) -> list[str]:
    """For each item, in one query."""
    states, found = jobs.read_named({item.task for item in items}), []
    copy = copies.current() if items else None
    for item in items:
        task, state = registry.find(item.task), states.get(item.task) or _unseen(item.task)
        if item.retry_at is None:
            found.append(display.badge("quarantined"))
        elif not task or state.left_at:
            found.append(_("never: its code is gone") if not task else _("never: its subject has left"))
        elif copy:
            found.append(_("once this copy is adopted, or in a forced run"))
        elif math.isinf(at := admission.decide(task, replace(state, retry_at=item.retry_at)).at):
            found.append(_("once its task is resumed") if task.enabled else _("once its task is enabled"))
        else:
            found.append(display.due(max(at, item.retry_at)))
    return found


def wake(names: Iterable[str]) -> dict[str, list[str]]:
    """Start the tasks whose items are now due. Returns, by the reason, those that will not run soon."""
    held: dict[str, list[str]] = {}
    picked_up: dict[str, bool] = {}
    copy = copies.current()
    for name in sorted(names):
        task, state = registry.find(name), jobs.read_named([name]).get(name) or _unseen(name)
        if not task:
            why = _(
                "No installed app declares this task, so nothing will retry them. "
                "If the task has a new name, add this one to its former_names. Otherwise dismiss them."
            )
        elif copy:
            why = activity.held_on_copy()
        elif _is_held(task, state):
            why = activity.describe(task, state, HealthContext())
        else:
            if task.task_name not in picked_up:
                picked_up[task.task_name] = operations.wake(task)
            why = "" if picked_up[task.task_name] else _("No live cluster or web process is there to run it.")
        if why:
            held.setdefault(why, []).append(name)
    return held


def _is_held(task: Task, state: State) -> bool:
    if state.left_at or state.throttled_since or state.last_reason == Reason.CONDITION:
        return True
    return admission.decide(task, state).wait not in (None, Wait.RUNNING)


def _unseen(name: str) -> State:
    return replace(State.unseen(JobId.parse(name), clock.now()), retry_at=clock.now())
