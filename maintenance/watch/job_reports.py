"""A task with jobs as one report, from a few of them. The rest are read only when they are listed."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.rules import admission, expect
from maintenance.rules.health import Health, HealthContext
from maintenance.rules.options import Task
from maintenance.rules.progress import Progress
from maintenance.rules.state import State, Tallies
from maintenance.rules.time_left import Outlook
from maintenance.store import jobs, summaries
from maintenance.store.summaries import Summary, Suspect
from maintenance.watch.job_totals import Totals
from maintenance.watch.task_report import TaskReport, problems

_NAMED = 3
_ORDER = list(Health)


@dataclass(frozen=True)
class JobNames:
    """The names of a task's jobs, worst first. As with a queryset, only the slice that is taken is read."""

    task: Task
    summary: Summary
    now: float

    def __len__(self) -> int:
        return self.summary.present + self.summary.left

    def __getitem__(self, part: slice) -> list[str]:
        return summaries.worst_first(self.task, self.summary, self.now, slice(*part.indices(len(self))))

    def matching(self, search: str) -> list[str]:
        """Matched here, since each database folds case in its own way."""
        wanted = search.casefold()
        return [name for name in self[:] if wanted in name.casefold()]


@dataclass(frozen=True)
class JobsReport(TaskReport):
    """`state` has the jobs' sums, the ending of the latest run, and the holder of one that is running."""

    summary: Summary
    unwell_jobs: Mapping[Health, int]  # each is counted under its worst problem
    running_jobs: int
    around: HealthContext
    retried: Mapping[str, list[int]]
    totals: Totals

    @property
    def done(self) -> bool:
        return self.task.once and bool(self.state.finished_at) and self.summary.done == self.summary.present

    @property
    def activity(self) -> str:
        summary = self.summary
        counts = {
            _("%(n)d running"): self.running_jobs,
            _("%(n)d waiting"): summary.waiting,
            _("%(n)d with an open pass"): summary.open,
            _("%(n)d paused"): summary.paused,
            _("%(n)d done"): summary.done,
        }
        parts = [ngettext("%(n)d job", "%(n)d jobs", summary.present) % {"n": summary.present}]
        parts += [message % {"n": count} for message, count in counts.items() if count]
        if self.done and not (self.running_jobs or admission.is_off(self.task, self.state)):
            return f"{_('Done. Only a new subject or a forced run starts it again.')} {', '.join(parts)}."
        return f"{super().activity} {', '.join(parts)}."

    @property
    def outlook(self) -> Outlook | None:
        found = self.totals.outlooks.get(self.task.name) if self.summary.open else None
        return Outlook(found.done, None, None) if found and self.summary.waiting else found  # their size is unknown

    @property
    def tallies(self) -> Tallies:
        return self.totals.tallies[self.task.name]

    @property
    def counters(self) -> Tallies:
        return self.totals.counters[self.task.name]

    def job_names(self) -> JobNames:
        """Pass a page of them to `jobs`."""
        return JobNames(self.task, self.summary, self.state.now)

    def jobs(self, names: list[str]) -> list[TaskReport]:
        """The reports of these jobs, worst first."""
        place = {name: index for index, name in enumerate(names)}
        states = sorted(jobs.read_named(names).values(), key=lambda state: place.get(state.name, 0))
        return _worst_first([_job(self.task, state, self.around, self.retried) for state in states])


def of(
    own: Mapping[str, tuple[Task, State, HealthContext]],
    held: list[State],
    retried: Mapping[str, list[int]],
    forgotten: Mapping[str, Any],
    now: float,
) -> dict[str, JobsReport]:
    """By name, from each task's own row. `held` has every job that a run holds, alive or not."""
    tasks = [task for task, _state, _around in own.values()]
    sums = summaries.of(tasks, now)
    for name in sums.keys() & forgotten.keys():
        added = {key: getattr(sums[name], key) + count for key, count in forgotten[name]["totals"].items()}
        sums[name] = sums[name]._replace(**added)
    suspects = {each.name: each for summary in sums.values() for each in summary.suspects}
    states: dict[str, dict[str, State]] = defaultdict(dict)
    for state in [*held, *jobs.read_named({*suspects, *summaries.latest(tasks, sums)}).values()]:
        states[state.name.partition("/")[0].lower()][state.name] = state
    earlier = [(name, Tallies(counters=value["counters"])) for name, value in forgotten.items()]
    totals, found = Totals(tasks, earlier, now), {}
    for name, (task, state, around) in own.items():
        summary, some = sums[name], list(states[name.lower()].values())
        running = sum(each.running for each in some)
        served_at = now if running else max(summary.last_turn or 0.0, state.ready_at or 0.0)
        around = replace(around, served_at=served_at)
        reports = _worst_first([_job(task, each, around, retried) for each in some])
        unwell = _count(reports, suspects)
        sentences = _sentences(reports, unwell, summary.present) | _own_problems(task, state, around, totals)
        ordered = {health: sentences[health] for health in Health if health in sentences}
        rolled = _rolled_up(task, state, summary, some)
        details = (summary, unwell, running, around, retried, totals)
        found[name] = JobsReport(task, rolled, ordered, around.no_worker, *details, on_copy=around.held_on_copy(state))
    return found


def _job(task: Task, state: State, around: HealthContext, retried: Mapping[str, list[int]]) -> TaskReport:
    job = replace(task, name=state.name)
    judged = replace(job, expect=None) if task.form else job  # values that were run once need not keep producing
    found = problems(judged, state, replace(around, stale=""), retried)
    return TaskReport(job, state, found, around.no_worker, on_copy=around.held_on_copy(state))


def _worst_first(reports: list[TaskReport]) -> list[TaskReport]:
    return sorted(reports, key=lambda each: (bool(each.state.left_at), _ORDER.index(each.health)))


def _count(reports: list[TaskReport], suspects: Mapping[str, Suspect]) -> dict[Health, int]:
    """Where every decoded job has the problem that its columns suggest, so have those that were not decoded."""
    counts = Counter(each.health for each in reports if each.unwell)
    for health in counts:
        sample = [each for each in reports if (it := suspects.get(each.task.name)) and it.health is health]
        if sample and all(each.health is health for each in sample):
            alike = suspects[sample[0].task.name].alike
            counts[health] = max(counts[health], alike)
    return dict(counts)


def _sentences(reports: list[TaskReport], unwell: Mapping[Health, int], present: int) -> dict[Health, str]:
    found = {}
    for health in Health:
        if having := [each for each in reports if each.unwell and health in each.problems]:
            having.sort(key=lambda each: (each.health is not health, each.task.name))
            count, names = max(unwell.get(health, 0), len(having)), [each.task.name for each in having[:_NAMED]]
            named = ", ".join(names) + (_(" and %(n)d more") % {"n": count - _NAMED} if count > _NAMED else "")
            start = _("%(n)d of %(all)d jobs (%(names)s).") % {"n": count, "all": present, "names": named}
            found[health] = f"{start} " * (count > 1) + f"{names[0]}: {having[0].problems[health]}"
    return found


def _own_problems(task: Task, state: State, around: HealthContext, totals: Totals) -> dict[Health, str]:
    """The task's own runs only ask for_each and make the jobs due."""
    state = replace(state, jobs_at=None)
    if task.form and expect.window(task.expect):
        found = problems(task, replace(state, tallies=totals.tallies[task.name]), around, {})
    else:
        found = problems(replace(task, expect=None), state, around, {})
    if task.once and state.finished_at and not state.forced:
        found.pop(Health.OVERDUE, None)  # it is due only to look for new subjects
    if Health.FAILING in found:
        found[Health.FAILING] = f"{_('Its subjects cannot be listed.')} {found[Health.FAILING]}"
    return found


def _rolled_up(task: Task, own: State, summary: Summary, some: list[State]) -> State:
    present = [each for each in some if not each.left_at]
    ran = [*present, *([own] if own.last_status == "failed" else [])]
    latest = max(ran, key=lambda each: each.last_run or 0.0, default=State(name="", first_seen=0.0, now=own.now))
    holder = max([own, *some], key=lambda each: (each.running, each.lapsed))
    held = min((each for each in present if each.held_since), key=lambda each: each.held_since or 0.0, default=own)
    errors = [each for each in [*ran, own] if each.last_error]
    in_line = summary.waiting or summary.open or (own.jobs_at or 0.0) > own.now
    taken = {
        **{name: getattr(latest, name) for name in ("last_run", "last_duration", "last_status", "last_reason")},
        **{name: getattr(holder, name) for name in ("owner", "lease_until", "beat_until")},
    }
    return replace(
        own,
        runs=summary.runs + own.failures,
        failures=summary.failures + own.failures,
        processed=summary.processed + own.processed,
        items_failed=summary.items_failed + own.items_failed,
        quarantined=summary.quarantined + own.quarantined,
        last_success=summary.last_success,
        last_error=max(errors, key=lambda each: each.last_run or 0.0, default=own).last_error,
        overruns=max((each.overruns for each in present), default=0),
        held_since=held.held_since,
        held_why=held.held_why,
        jobs_at=own.jobs_at if in_line else None,
        progress=Progress(),
        tallies=Tallies(versions=_versions(task, own, present)),
        **taken,
    )


def _versions(task: Task, own: State, some: list[State]) -> dict[str, dict[str, Any]]:
    """The code has had a good run if any job has had one with it."""
    entries = [each.tallies.versions.get(task.version, {}) for each in some]
    fared = {"passed": any(each.get("passed") for each in entries)}
    if starts := [each["first_run"] for each in entries if "first_run" in each]:
        fared["first_run"] = min(starts)
    return {task.version: fared | {"waits": own.tallies.versions.get(task.version, {}).get("waits", False)}}
