"""What the task list shows for each stored task, and its filters. A task's health comes from the report."""

from typing import Any, NamedTuple

from django.apps import apps
from django.contrib.admin import SimpleListFilter
from django.db import Error
from django.db.models import Case, QuerySet, When
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display
from maintenance.declare import registry
from maintenance.jobs import removed_totals
from maintenance.rules.health import Health
from maintenance.rules.job_id import JobId, Kind
from maintenance.rules.options import WATCHDOG
from maintenance.rules.setbacks import Setback
from maintenance.rules.state import State
from maintenance.store import jobs
from maintenance.watch import report
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.task_report import TaskReport

_PROBLEMS: list[str] = [*(each for each in Health if each.is_problem), *Setback, "not_responding"]
_ORDER = [*_PROBLEMS, Health.DISABLED, Health.PAUSED, "first_run", Health.NEW, Health.DONE, Health.OK, "removed"]


class Entry(NamedTuple):
    state: State
    report: TaskReport | None  # None if its code is gone
    parent: TaskReport | None = None  # the report of a job's task

    @property
    def healths(self) -> list[str]:
        """The values by which it is sorted and filtered. A problem comes first, even while the task is paused."""
        if not self.report:
            return ["removed"]
        return [*filter(None, [self.report.worst_problem, self.report.setback]), self.report.shown]


class Listing(NamedTuple):
    report: report.Report
    entries: dict[str, Entry]  # by the name of each stored row

    def ordered(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        """Problems come first, with the worst on top, and tasks whose code is gone come last."""
        by_health: dict[str, list[str]] = {}
        for name, entry in self.entries.items():
            by_health.setdefault(entry.healths[0], []).append(name)
        rank = Case(*(When(name__in=names, then=_ORDER.index(health)) for health, names in by_health.items()))
        listed = rows.filter(kind=Kind.TASK, name__in=self.entries)
        return listed.order_by(rank, Case(When(name=WATCHDOG, then=1), default=0), "name")


def of(request: HttpRequest) -> Listing:
    """Return the listing. It is built once for each request, because the list and each filter need it."""
    if "maintenance_listing" not in vars(request):
        try:
            built = report.build(create=True)  # A task that was declared just now needs a row to be listed.
        except Error:
            built = report.build()  # A database that is read-only or busy still shows the tasks that it has.
        entries = {state.name: Entry(state, None) for state, _jobs in removed_totals.with_totals(built.removed)}
        entries |= {each.state.name: Entry(each.state, each) for each in built.tasks.values()}
        vars(request)["maintenance_listing"] = Listing(built, entries)
    return vars(request)["maintenance_listing"]  # type: ignore[no-any-return]


class ByHealth(SimpleListFilter):
    title, parameter_name = _("health"), "health"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("unwell", _("Any problem")), *((str(value), display.label(value)) for value in _ORDER)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not self.value():
            return queryset
        wanted = {*_PROBLEMS} if self.value() == "unwell" else {self.value()}
        return queryset.filter(name__in=[name for name, it in of(request).entries.items() if wanted & {*it.healths}])


class ByApp(SimpleListFilter):
    title, parameter_name = _("app"), "app"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(app, app) for app in sorted({_app(name) for name in registry.tasks()} - {""})]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        names = [name for name in of(request).entries if _app(name) == self.value()]
        return queryset.filter(name__in=names) if self.value() else queryset


def find(name: str) -> Entry | None:
    """Find a task or a job, whether it is declared or only stored."""
    wanted = JobId.parse(name)
    parent = report.build().tasks.get(wanted.task)
    if parent and not wanted.is_job:
        return Entry(parent.state, parent)
    if not (state := jobs.read_named([name]).get(name)) or state.kind is Kind.WORKER:
        return None
    if not wanted.is_job:
        return Entry(removed_totals.with_totals([state], with_tallies=True)[0].state, None)
    return Entry(state, parent.census.report(state), parent) if isinstance(parent, JobsReport) else Entry(state, None)


def _app(name: str) -> str:
    """A default name starts with its app's label. For a name without a dot, the task's module tells."""
    if "." in name or name not in registry.tasks():
        return name.rpartition(".")[0].partition(".")[0]
    config = apps.get_containing_app_config(getattr(registry.get(name).body, "__module__", None) or "")
    return config.label if config else ""
