"""What a person can do to a task. Each goes through the same door as the command."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib.messages import SUCCESS, WARNING
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from maintenance import operations, queues
from maintenance.declare.batch import Feed
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.store import controls

Message = tuple[int, str]


@dataclass(frozen=True)
class Action:
    label: Any
    permission: str
    perform: Callable[[Task], Message]
    offered: Callable[[Task, State], bool]
    warning: Any = ""  # an action that has one asks first


def _run(task: Task) -> Message:
    if operations.request_run(task):
        return SUCCESS, _("The run was requested, and starts in the background. Reload to see how it went.")
    message = _(
        "The run was requested, but nothing is there to pick it up: no live cluster, and this web process will not "
        "run it. Start %(start)s, or use “manage.py maintenance run %(name)s”."
    )
    start = re.sub("`(.*?)`", r"“\1”", queues.get().start_command(task.cluster))
    return WARNING, message % {"name": task.name, "start": start}


def _pause(task: Task) -> Message:
    if controls.set_paused(task.name, True):
        return SUCCESS, _("The task was paused.")
    return WARNING, _("The task was already paused.")


def _resume(task: Task) -> Message:
    if controls.set_paused(task.name, False):
        return SUCCESS, _("The task was resumed.")
    return WARNING, _("The task was not paused.")


def _unlock(task: Task) -> Message:
    if operations.unlock(task):
        return SUCCESS, _("The task was unlocked.")
    return WARNING, _("No run held the task.")


def _rewind(task: Task) -> Message:
    if operations.rewind(task):
        return SUCCESS, _("The pass restarts from the top.")
    return WARNING, _("No pass was open, so the next one starts from the top.")


ACTIONS = {
    "run": Action(gettext_lazy("Run now"), "run_task", _run, lambda task, state: True),
    "pause": Action(gettext_lazy("Pause"), "pause_task", _pause, lambda task, state: not state.paused),
    "resume": Action(gettext_lazy("Resume"), "pause_task", _resume, lambda task, state: state.paused),
    "unlock": Action(
        gettext_lazy("Unlock"),
        "unlock_task",
        _unlock,
        lambda task, state: state.owner is not None,
        gettext_lazy(
            "The run that holds the lock is recorded as failed, and another may start at once. Its process is not "
            "killed, so work outside a transaction can overlap with the next run. A dead run's lock expires by itself."
        ),
    ),
    "rewind": Action(
        gettext_lazy("Rewind"),
        "rewind_task",
        _rewind,
        lambda task, state: task.is_batch and state.progress.open and not issubclass(task.body, Feed),
        gettext_lazy("The pass restarts from the top. Items that it has done are processed again if they still match."),
    ),
}
