"""Actions on many tasks or jobs at once. One page asks about all those that would ask on their own pages."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, ActionForm
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from maintenance.admin import display, previews
from maintenance.admin.actions import ACTIONS, Message
from maintenance.admin.leftovers import LeftoverViews
from maintenance.admin.operating import ASKS_AGAIN, ActionViews, answer_in
from maintenance.admin.run_now import Concern, is_throttled
from maintenance.declare import registry
from maintenance.watch import report
from maintenance.watch.task_report import TaskReport

_MENU = {
    "run": gettext_lazy("Run selected tasks now"),
    "pause": gettext_lazy("Pause selected tasks"),
    "resume": gettext_lazy("Resume selected tasks"),
}
_FOR_JOBS = (*_MENU, "cancel")
_NAMED = 20


class BulkViews(ActionViews, LeftoverViews):
    def bulk_verbs(self, request: HttpRequest) -> list[tuple[str, Any]]:
        """Return the buttons for the jobs that are selected on a task's page."""
        return [(verb, ACTIONS[verb].label) for verb in _FOR_JOBS if self.may(request, ACTIONS[verb].permission)]

    def action_bar(self, request: HttpRequest, shown: int, total: int) -> dict[str, Any]:
        """Return the context that Django's own action bar needs."""
        form: Any = ActionForm(auto_id=False)
        offered = [(verb, label) for verb, label in _MENU.items() if self.may(request, ACTIONS[verb].permission)]
        if self.may_tidy(request):
            offered.append(("forget", gettext_lazy("Forget selected tasks whose code is gone")))
        form.fields["action"].choices = [("", "---------"), *offered]
        return {
            "action_form": form if offered else None,
            "actions_on_top": True,  # Without this, Django's template adds an inline style.
            "actions_selection_counter": True,
            "module_name": self.opts.verbose_name_plural,
            "selection_note": _("0 of %(cnt)s selected") % {"cnt": shown},
            "selection_note_all": ngettext("%(n)s selected", "All %(n)s selected", total) % {"n": total},
        }

    def bulk_view(self, request: HttpRequest) -> HttpResponse:
        verb, chosen, back = request.POST.get("action", ""), _chosen(request), self.back(request)
        if verb not in (*_FOR_JOBS, "forget") or not chosen:
            return self.tell(request, messages.WARNING, _("Choose an action and some rows. Nothing was done."), back)
        if verb == "forget":
            return self.forget(request, chosen, back, back)
        action = ACTIONS[verb]
        self.require(request, action.permission)
        reports, results = _sort_out(verb, chosen)
        shown = _json_field(request, "shown", dict)
        asked_about = [each for each in reports if each.task.name in shown]
        if asks_again := any(action.must_ask_again(each, shown[each.task.name]) for each in asked_about):
            self.message_user(request, ASKS_AGAIN, messages.WARNING)
        if (asks_again or "confirmed" not in request.POST) and any(map(action.warnings, reports)):
            self._report(request, results)
            return self._ask_about_each(request, verb, reports, back)
        for each in reports:
            answer = answer_in(request, shown.get(each.task.name))
            if "shown" in request.POST and answer.shown is None:
                results[messages.WARNING, _("Left out, because you were not asked about it.")].append(each.task.name)
                continue
            # "Run anyway" overrides only the throttles that the question named.
            answer = replace(answer, anyway=answer.anyway and Concern.THROTTLED in (answer.shown or "").split())
            results[self.perform(request, verb, each.task, answer)].append(each.task.name)
        self._report(request, results)
        return HttpResponseRedirect(back)

    def _ask_about_each(self, request: HttpRequest, verb: str, reports: list[TaskReport], back: str) -> HttpResponse:
        action, alike = ACTIONS[verb], defaultdict(list)
        for each in reports:
            alike[tuple(action.warnings(each))].append(each.task.name)
        if ordinary := alike.pop((), None):
            alike[(_("Also selected, with nothing to warn of."),)] = ordinary
        if all(each.task.is_job for each in reports):
            title = ngettext("%(action)s: %(n)d job?", "%(action)s: %(n)d jobs?", len(reports))
        else:
            title = ngettext("%(action)s: %(n)d task?", "%(action)s: %(n)d tasks?", len(reports))
        page: dict[str, Any] = {
            "title": title % {"action": action.label, "n": len(reports)},
            "groups": [
                {"names": names[:_NAMED], "more": len(names[_NAMED:]), "warnings": warnings}
                for warnings, names in alike.items()
            ],
            "yes": action.yes if len(reports) == 1 else _("Yes, all %(n)d") % {"n": len(reports)},
            "shown": json.dumps({each.task.name: action.shown(each) for each in reports}),
        }
        if verb == "run":
            page["throttled"] = any(map(is_throttled, reports))
            purges = [each.task for each in reports if previews.is_purge(each.task)]
            page["previews"] = previews.of_each(request.user, purges)
        return self.ask(request, action.label, "", back, **page)

    def _report(self, request: HttpRequest, results: dict[Message, list[str]]) -> None:
        for (level, message), names in results.items():
            pattern = ngettext("%(names)s: %(message)s", "For each of %(names)s: %(message)s", len(names))
            self.message_user(request, pattern % {"names": display.some(names), "message": message}, level)


def _sort_out(verb: str, names: list[str]) -> tuple[list[TaskReport], dict[Message, list[str]]]:
    """Return the reports of the tasks to act on, and the names of the others by the reason for leaving them out."""
    snapshot, reports, left_out = report.build(), [], defaultdict(list)
    for name in names:
        each = report.find(snapshot, task) if (task := registry.find(name)) else None
        if not each or each.state.left_at:
            why = _("Left out, because the site no longer has this task or job.")
        elif verb == "run" and each.state.running:
            why = _("Left out, because it is already running.")
        elif verb == "run" and not ACTIONS[verb].offered(each):
            why = _("Left out, because it needs values from its form. Use “Start” on its page.")
        else:
            reports.append(each)
            continue
        left_out[int(messages.WARNING), why].append(name)
    return reports, left_out


def _chosen(request: HttpRequest) -> list[str]:
    """With "Select all", return the tasks that matched when the list was drawn. By now others may match too."""
    chosen = request.POST.getlist(ACTION_CHECKBOX_NAME)
    if forms.BooleanField().to_python(request.POST.get("select_across")):
        chosen = _json_field(request, "listed", list)
    return list(dict.fromkeys(chosen))


def _json_field(request: HttpRequest, name: str, kind: type) -> Any:
    """Read a list or a dict of strings from one field. A field for each task would pass Django's limit on fields."""
    try:
        found = json.loads(request.POST[name]) if name in request.POST else kind()
    except ValueError:
        found = None
    values = found.values() if isinstance(found, dict) else found
    if type(found) is not kind or not all(isinstance(each, str) for each in values):
        raise BadRequest(f"The field {name!r} is not readable.")
    return found
