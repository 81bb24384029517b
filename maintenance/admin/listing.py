"""The task list as one of Django's change lists, with its search, filters and pages, but over the health report."""

from typing import Any, NamedTuple

from django.apps import apps
from django.contrib.admin import SimpleListFilter
from django.contrib.admin.views.main import ChangeList
from django.http import HttpRequest
from django.utils.text import smart_split
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display
from maintenance.declare import registry
from maintenance.rules.health import Health
from maintenance.rules.state import State
from maintenance.store import jobs
from maintenance.watch import report
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.task_report import TaskReport

_ORDER = [*Health, "removed"]


class Entry(NamedTuple):
    state: State
    report: TaskReport | None  # None: its code is gone
    parent: TaskReport | None = None  # of a job

    @property
    def health(self) -> str:
        return "removed" if not self.report else "left" if self.state.left_at else self.report.health


class ByHealth(SimpleListFilter):
    title, parameter_name = _("health"), "health"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("unwell", _("Any problem")), *((str(value), display.label(value)) for value in _ORDER)]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() == "unwell":
            return [each for each in queryset if each.report and each.report.unwell]
        return [each for each in queryset if self.value() in (None, each.health)]


class ByApp(SimpleListFilter):
    title, parameter_name = _("app"), "app"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(app, app) for app in sorted({_app(name) for name in registry.tasks()} - {""})]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return [each for each in queryset if self.value() in (None, _app(each.state.name))]


class TaskList(ChangeList):
    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> Any:
        """Problems first, worst on top, and tasks whose code is gone last."""
        self.report = report.build()
        self.filter_specs, self.has_filters, others, _duplicates, self.has_active_filters = self.get_filters(request)
        self.clear_all_filters_qs = self.get_query_string(others, remove=self.get_filters_params())
        found: Any = [Entry(each.state, each) for each in self.report.tasks.values()]
        found += [Entry(state, None) for state in self.report.removed]
        self.full_result_count = len(found)
        for spec in self.filter_specs:
            found = spec.queryset(request, found)
        terms = [term.strip("\"'").casefold() for term in smart_split(self.query)]
        found = [each for each in found if all(term in each.state.name.casefold() for term in terms)]
        return sorted(found, key=lambda each: _ORDER.index(each.health))

    def get_results(self, request: HttpRequest) -> None:
        self.paginator = self.model_admin.get_paginator(request, self.queryset, self.list_per_page)
        page = self.paginator.get_page(self.page_num)
        self.page_num, self.result_list, self.result_count = page.number, page.object_list, self.paginator.count
        self.multi_page, self.can_show_all = page.has_other_pages(), False
        self.show_admin_actions = self.show_full_result_count = True


def find(name: str) -> Entry | None:
    """A task or a job, declared or only stored."""
    snapshot, task_name = report.build(), name.partition("/")[0]
    parent = snapshot.tasks.get(task_name)
    if parent and name == task_name:
        return Entry(parent.state, parent)
    if isinstance(parent, JobsReport) and (found := parent.jobs([name])):
        return Entry(found[0].state, found[0], parent)
    state = jobs.read_named([name]).get(name)
    of_a_worker = state and "/#" in name and state.subject is None  # a split pass keeps a row for each
    return Entry(state, None) if state and not of_a_worker else None


def _app(name: str) -> str:
    """A default name starts with its app's label. For one without a dot, the task's module tells."""
    if "." in name or name not in registry.tasks():
        return name.rpartition(".")[0].partition(".")[0]
    config = apps.get_containing_app_config(getattr(registry.get(name).body, "__module__", None) or "")
    return config.label if config else ""
