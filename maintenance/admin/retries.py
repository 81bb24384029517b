"""When a failed item is really tried again, which depends on its task as well."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from django.utils.translation import gettext as _

from maintenance import operations
from maintenance.admin import display
from maintenance.declare import registry
from maintenance.models import FailedItem
from maintenance.rules import activity, admission, commands
from maintenance.rules.admission import Wait
from maintenance.rules.health import HealthContext
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.store import clock, copies, jobs


def next_tries(items: Collection[FailedItem]) -> list[str]:
    """Say when each item is tried next. The number of queries does not depend on the number of items."""
    states, found = jobs.read_named({item.task for item in items}), []
    copy = copies.current() if items else None
    for item in items:
        task, state = registry.find(item.task), states.get(item.task) or _unseen(item.task)
        if item.retry_at is None:
            found.append(display.badge("item_quarantined"))
        elif not task or state.left_at:
            found.append(_("never: its task was removed") if not task else _("never: its job is no longer listed"))
        elif copy:
            found.append(_("when someone runs its task, because this site is a copy"))
        elif math.isinf(at := admission.decide(task, replace(state, retry_at=item.retry_at)).at):
            found.append(_("once its task is resumed") if task.enabled else _("once its task is enabled"))
        else:
            found.append(display.due(max(at, item.retry_at)))
    return found


def wake(names: Iterable[str]) -> dict[str, list[str]]:
    """Start the tasks whose items are now due. Return those that will not run soon, grouped by the reason."""
    held: dict[str, list[str]] = {}
    picked_up: dict[str, bool] = {}
    copy = copies.current()
    for name in sorted(names):
        task, state = registry.find(name), jobs.read_named([name]).get(name) or _unseen(name)
        if not task:
            why = _(
                "This task is no longer in the site's code, so nothing will retry them. If it was only renamed, "
                "add its old name to `former_names` in its code. Otherwise dismiss the items."
            )
        elif copy:
            why = activity.held_on_copy()
        elif _is_held(task, state):
            why = activity.describe(task, state, HealthContext())
        else:
            if task.task_name not in picked_up:
                picked_up[task.task_name] = operations.wake(task)
            why = "" if picked_up[task.task_name] else _nothing_runs(name)
        if why:
            held.setdefault(why, []).append(name)
    return held


def _nothing_runs(name: str) -> str:
    message = _("No queue worker is running, and this web server will not run it. You can %(step)s.")
    return message % {"step": commands.step("run", "--due", JobId.parse(name).task)}


def _is_held(task: Task, state: State) -> bool:
    if state.left_at or state.throttled_since or state.last_reason == Reason.CONDITION:
        return True
    return admission.decide(task, state).wait not in (None, Wait.RUNNING)


def _unseen(name: str) -> State:
    return replace(State.unseen(JobId.parse(name), clock.now()), retry_at=clock.now())
