"""Turns a report into a finding for each problem that is present or has an incident. See rules/incidents.py."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from django.utils.translation import gettext as _

from maintenance.rules import admission, commands, health
from maintenance.rules.health import Health
from maintenance.rules.incidents import Finding, Incident, Problem, Status
from maintenance.rules.state import State
from maintenance.store import jobs
from maintenance.watch import job_reports, site_problems, unverified
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import Report
from maintenance.watch.task_report import TaskReport

_TIMED_FROM_RESUME = (Health.OVERDUE, Health.NO_OUTPUT)


class Findings:
    def __init__(self, report: Report, known: Mapping[Problem, Incident], unverified_tasks: Collection[str]) -> None:
        self.explanations: dict[Problem, str] = {}  # For each problem that is present.
        self._present: dict[Problem, Finding] = {}
        for each in report.site_problems:
            problem = Problem(each.kind, service=each.service)
            self._add(problem, Finding.PRESENT if each.alerts else Finding.UNKNOWN, each.why)
        for name, task in report.tasks.items():
            if not admission.is_off(task.task, task.state):
                self._add_task(task, is_unverified=name in unverified_tasks)
        self._alert_once_for_old_code(known)
        absent = {
            problem: finding
            for problem, incident in known.items()
            if problem not in self._present and (finding := _of_absent(problem, incident, report))
        }
        self.by_problem = absent | self._present  # In this order, a recovery is told before the problem that follows.

    def _add(self, problem: Problem, finding: Finding, why: str) -> None:
        self._present[problem], self.explanations[problem] = finding, why

    def _add_task(self, report: TaskReport, *, is_unverified: bool) -> None:
        present = {str(kind): why for kind, why in report.site_faults.items()}
        if is_unverified:
            why = _("Its code has changed, and has not had a successful run in 24 hours. To see why, %(verify)s.")
            present[unverified.UNVERIFIED] = why % {"verify": commands.step("verify")}
        # A lesser problem is usually a symptom of the worst one, unless it is some other job's worst.
        causes = set(list(present)[:1])
        if isinstance(report, JobsReport):
            causes |= {group.health for group in report.census.groups if not (group.paused or group.left)}
        for kind, why in present.items():
            as_cause = Finding.PRESENT_BESIDE_PAUSED if _paused_jobs_have(report, kind) else Finding.PRESENT
            self._add(Problem(kind, report.task.name), as_cause if kind in causes else Finding.SYMPTOM, why)

    def _alert_once_for_old_code(self, known: Mapping[Problem, Incident]) -> None:
        """One restart mends all the tasks of a process that runs old code, so only the first task gets an alert."""
        stale = [problem for problem in self._present if problem.kind == Health.STALE_CODE]
        causes = [problem for problem in stale if self._present[problem] is not Finding.SYMPTOM]
        is_told = any(problem in known and known[problem].status is Status.OPEN for problem in stale)
        self._present |= dict.fromkeys(causes if is_told else causes[1:], Finding.SYMPTOM)


def _of_absent(problem: Problem, incident: Incident, site: Report) -> Finding | None:
    """Decide whether a problem that no longer shows is really over. None means that it is no longer watched."""
    if not problem.task:
        return Finding.GONE if _is_seen_working(problem, site) else None
    if not (report := site.tasks.get(problem.task)):
        return None
    if incident.status is Status.CLOSED or admission.is_off(report.task, report.state):
        return Finding.UNKNOWN
    if _paused_jobs_have(report, problem.kind):
        return Finding.ONLY_PAUSED
    if problem.kind == unverified.UNVERIFIED and unverified.awaits_good_run(report):
        return Finding.UNKNOWN
    if problem.kind in _TIMED_FROM_RESUME and _pause_hides(report, Health(problem.kind), incident.opened_at):
        return Finding.UNKNOWN
    return Finding.GONE


def _is_seen_working(problem: Problem, site: Report) -> bool:
    """A service's problem also stops showing when the service is taken out of the settings, or no task needs it."""
    if problem.kind == site_problems.REDIS_DOWN:
        return bool(site.redis)
    if problem.kind == site_problems.CLUSTER_DOWN:
        return any(cluster.name == problem.service and cluster.live for cluster in site.clusters)
    if problem.kind == site_problems.CHANNEL_FAILING:
        return any(channel.name == problem.service and not channel.failure for channel in site.channels)
    return True


def _paused_jobs_have(report: TaskReport, kind: str) -> bool:
    return isinstance(report, JobsReport) and kind in report.problems_of_paused_jobs


def _pause_hides(report: TaskReport, kind: Health, opened_at: float) -> bool:
    """A pause restarts the clock of these problems. Ask whether the problem would still show with no pause."""
    task = report.task
    if report.state.pause_changed_at >= opened_at:
        judge = job_reports.of if task.has_jobs else TaskReport.of
        if kind in judge(task, _never_paused(jobs.read(task.name)), report.context).problems:
            return True
    if not task.has_jobs:
        return False
    paused_since = jobs.Condition("(c.pause_changed_at >= %s OR p.pause_changed_at >= %s)", [opened_at, opened_at])
    return any(
        kind in health.judge(task.as_job(state.id), _never_paused(state), report.context).problems
        for state in jobs.read_where(jobs.of_task(task.name) & paused_since)
    )


def _never_paused(state: State) -> State:
    return replace(state, paused=False, pause_changed_at=0.0)
