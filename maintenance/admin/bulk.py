"""Run, pause and resume for many tasks or jobs at once."""

import json
from collections import defaultdict
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, ActionForm
from django.core.exceptions import BadRequest
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from maintenance import operations
from maintenance.admin import display, previews
from maintenance.admin.actions import ACTIONS, CANNOT_BE_UNDONE
from maintenance.admin.base import BUSY, ReadOnlyAdmin
from maintenance.declare import registry
from maintenance.jobs import steering
from maintenance.rules.options import Task
from maintenance.store import jobs

_MENU = {
    "run": gettext_lazy("Run selected tasks now"),
    "pause": gettext_lazy("Pause selected tasks"),
    "resume": gettext_lazy("Resume selected tasks"),
}


class BulkViews(ReadOnlyAdmin):
    def bulk_verbs(self, request: HttpRequest) -> list[tuple[str, Any]]:
        return [(verb, ACTIONS[verb].label) for verb in _MENU if self.may(request, ACTIONS[verb].permission)]

    def action_bar(self, request: HttpRequest, shown: int, total: int) -> dict[str, Any]:
        """What Django's own action bar takes."""
        form: Any = ActionForm(auto_id=False)
        offered = [(verb, _MENU[verb]) for verb, _label in self.bulk_verbs(request)]
        form.fields["action"].choices = [("", "---------"), *offered]
        return {
            "action_form": form if offered else None,
            "actions_on_top": True,  # without which Django's template adds an inline style
            "actions_selection_counter": True,
            "module_name": self.opts.verbose_name_plural,
            "selection_note": _("0 of %(cnt)s selected") % {"cnt": shown},
            "selection_note_all": ngettext("%(n)s selected", "All %(n)s selected", total) % {"n": total},
        }

    def bulk_view(self, request: HttpRequest) -> HttpResponse:
        verb, chosen, back = request.POST.get("action", ""), _chosen(request), self.back(request)
        if verb not in _MENU or not chosen:
            return self.tell(request, messages.WARNING, _("Choose an action and some rows. Nothing was done."), back)
        self.require(request, ACTIONS[verb].permission)
        if verb == "run" and "confirmed" not in request.POST and (purges := _purges(chosen)):
            title = ngettext("Run %(n)d task now?", "Run %(n)d tasks now?", len(chosen)) % {"n": len(chosen)}
            shown = previews.of_each(request.user, purges)
            return self.ask(request, _MENU[verb], CANNOT_BE_UNDONE, back, title=title, previews=shown)
        by_answer: dict[tuple[int, str], list[str]] = defaultdict(list)
        for name in chosen:
            by_answer[self._one(request, verb, name)].append(name)
        for (level, message), names in by_answer.items():
            self.message_user(request, f"{display.some(names)}: {message}", level)
        return self.tell(request, messages.INFO, "", back)

    def _one(self, request: HttpRequest, verb: str, name: str) -> tuple[int, str]:
        task, state = registry.find(name), jobs.read_named([name]).get(name)
        if not task or (task.is_job and (not state or state.left_at)):
            return messages.WARNING, _("Left out: no longer declared.")
        if verb == "run" and state and state.running:
            return messages.WARNING, _("Left out: already running.")
        if verb == "run" and steering.would_repeat(task):
            return messages.WARNING, _("Left out: it has finished. To handle every row again, run it from its page.")
        try:
            answer = ACTIONS[verb].perform(task, None)
        except operations.Refused as refusal:
            return messages.WARNING, str(refusal)
        except OperationalError:
            return messages.ERROR, str(BUSY)
        self.log(request, [name], ACTIONS[verb].label)
        return answer


def _purges(names: list[str]) -> list[Task]:
    """Return the purges among these, apart from those that can only be started from their form."""
    tasks = filter(None, map(registry.find, names))
    return [task for task in tasks if previews.is_purge(task) and (task.is_job or not task.form)]


def _chosen(request: HttpRequest) -> list[str]:
    """With "Select all", the tasks that matched when the list was drawn: by now others may have that health."""
    chosen = request.POST.getlist(ACTION_CHECKBOX_NAME)
    if forms.BooleanField().to_python(request.POST.get("select_across")):
        try:
            chosen = [str(name) for name in json.loads(request.POST.get("listed", "[]"))]
        except (ValueError, TypeError) as error:
            raise BadRequest("The list of tasks is not readable.") from error
    return list(dict.fromkeys(chosen))
