"""The report of a task with jobs. It is summed up from their stored health, so only a few jobs are read."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.rules import activity, admission, commands, diagnoses, expect, health, setbacks, time_left, words
from maintenance.rules.activity import Activity
from maintenance.rules.diagnoses import Diagnosis
from maintenance.rules.health import Health, HealthContext
from maintenance.rules.options import Task
from maintenance.rules.progress import Progress
from maintenance.rules.setbacks import Setback
from maintenance.rules.state import State, Tallies
from maintenance.rules.time_left import Outlook
from maintenance.store import expiry, jobs, summaries
from maintenance.watch.job_census import JobCensus
from maintenance.watch.task_report import TaskReport

_NAMED = 3


@dataclass(frozen=True)
class JobsReport(TaskReport):
    """`state` has the jobs' sums, the ending of the latest run, and the owner of one that is running."""

    census: JobCensus
    expired: expiry.Totals
    problems_of_paused_jobs: Mapping[Health, Diagnosis]
    own: State  # The task's own row. Its runs only list the jobs and make them due.

    @property
    def _all_diagnoses(self) -> Mapping[Health, Diagnosis]:
        return {**self.problems_of_paused_jobs, **self.verdict.problems}

    @property
    def setback(self) -> Setback | None:
        """The worst setback of the task itself and of its jobs, including those that are paused."""
        found = {setbacks.of(self.task, self.own), *(group.setback for group in self.census.groups if not group.left)}
        return next((setback for setback in Setback if setback in found), None)

    def _explain_setback(self) -> Diagnosis | None:
        if own := setbacks.of(self.task, self.own):
            return diagnoses.of_setback(self.task, self.own, own).after(_cannot_list())
        if not (setback := self.setback):
            return None
        if setback is Setback.LAST_RUN_FAILED:
            what = _("The last run failed in %(n)d of its %(all)d jobs.")
        else:
            what = _("Items have failed in %(n)d of its %(all)d jobs.")
        counts = {"n": self.census.count(lambda group: group.setback is setback), "all": self.census.present}
        advice = _("To see which jobs, %(status)s.") % {"status": commands.step("status", self.task.name)}
        return Diagnosis(what % counts, advice)

    @property
    def _has_begun(self) -> bool:
        return bool(self.census.running or self.census.open)

    def _describe(self) -> Activity:
        census, is_on = self.census, not admission.is_off(self.task, self.state)
        if self.task.once and not len(census) and is_on:
            return Activity(_("It has found no jobs to do yet."), _("It keeps looking, and runs each job it finds."))
        if self.done and is_on and not census.running:
            found = activity.finished()._replace(next_run=_("It runs again only for a new job, or if started by hand."))
        else:
            found = super()._describe()
        return found._replace(now=words.joined(found.now, self._count_jobs()))

    @property
    def doing_now(self) -> str:
        only_counts = self._activity.now == self._count_jobs() and not self.census.running
        return words.joined(_("It is not running at the moment.") if only_counts else "", super().doing_now)

    def _count_jobs(self) -> str:
        census = self.census
        counts = {
            _("%(n)d running"): census.running,
            _("%(n)d waiting to start"): census.waiting,
            _("%(n)d partway through"): census.open,
            _("%(n)d paused"): census.present if self.state.paused else census.paused,
            _("%(n)d done"): census.done,
            _("%(n)d more no longer listed, and unfinished"): census.left_halfway if self.task.once else 0,
        }
        total = ngettext("It has %(n)d job", "It has %(n)d jobs", census.present) % {"n": census.present}
        parts = ", ".join(message % {"n": count} for message, count in counts.items() if count)
        return f"{total}: {parts}." if parts else f"{total}."

    @property
    def unwell_jobs(self) -> int:
        return self.census.count(lambda group: group.health.is_problem and not group.paused) if self.unwell else 0

    @property
    def done(self) -> bool:
        return _is_done(self.task, self.state, self.census)

    @cached_property
    def outlook(self) -> Outlook | None:
        """Open passes take turns, so each one's time left has the others in it, and the longest is the task's."""
        passes = [*filter(None, map(time_left.by_average, self.census.open_passes()))]
        if not passes:
            return None
        done, totals, seconds = zip(*passes, strict=True)
        if self.census.waiting or None in totals:  # The size of a job that has not begun is unknown.
            return Outlook(sum(done), None, None)
        return Outlook(sum(done), sum(totals), None if None in seconds else max(seconds))

    @cached_property
    def tallies(self) -> Tallies:
        return _summed_tallies(self.task, self.expired)

    @cached_property
    def counters(self) -> Tallies:
        return Tallies.summed([self.expired.tallies, *summaries.tallies(self.task, only_with_counters=True)])

    def jobs(self, names: list[str]) -> list[TaskReport]:
        """Return the reports of these jobs, in the same order."""
        place = {name: index for index, name in enumerate(names)}
        states = sorted(jobs.read_named(names).values(), key=lambda state: place.get(state.name, 0))
        return [self.census.report(state) for state in states]


def of(task: Task, own: State, context: HealthContext) -> JobsReport:
    census, expired = JobCensus(task, own, context), expiry.totals(task.name)
    state = _rolled_up(task, own, census, expired)
    own_problems = _own_problems(task, own, census.context, expired)
    # If for_each itself fails, that is the first thing to mend. Otherwise the jobs' explanation says more.
    problems = own_problems | _explained(census, paused=False)
    if Health.FAILING in own_problems:
        problems[Health.FAILING] = own_problems[Health.FAILING]
    verdict = health.verdict_of(problems, done=_is_done(task, own, census), has_run=state.runs > 0)
    return JobsReport(task, state, verdict, census.context, census, expired, _explained(census, paused=True), own)


def _is_done(task: Task, own: State, census: JobCensus) -> bool:
    return task.once and bool(own.finished_at) and census.done == census.present and not census.left_halfway


def _summed_tallies(task: Task, expired: expiry.Totals) -> Tallies:
    return Tallies.summed([expired.tallies, *summaries.tallies(task)])


def _explained(census: JobCensus, *, paused: bool) -> dict[Health, Diagnosis]:
    """For each problem: how many of the jobs have it, the names of a few, and the first one's explanation."""
    counts = Counter[Health]()
    for group in census.groups:
        counts.update(dict.fromkeys(group.problems if group.paused == paused else (), group.size))
    examples, found = census.examples(_NAMED, paused=paused), {}
    for problem, count in counts.items():
        if having := [each for each in examples if problem in each.verdict.problems]:
            having.sort(key=lambda each: (each.verdict.health is not problem, each.task.name))
            names = [each.task.name for each in having[:_NAMED]]
            named = ", ".join(names) + (_(" and %(n)d more") % {"n": count - _NAMED} if count > _NAMED else "")
            start = _("%(n)d of %(all)d jobs have this problem (%(names)s).")
            start %= {"n": count, "all": census.present, "names": named}
            first = _("%(name)s, which is paused") % {"name": names[0]} if paused else names[0]
            found[problem] = having[0].verdict.problems[problem].after(f"{start} " * (count > 1) + f"{first}:")
    return found


def _cannot_list() -> str:
    return _("It could not make the list of its jobs.")


def _own_problems(task: Task, own: State, context: HealthContext, expired: expiry.Totals) -> dict[Health, Diagnosis]:
    """The task's own runs only call for_each and make the jobs due. A form's jobs meet its expectation together."""
    own = replace(own, jobs_at=None)
    if task.form and expect.window(task.expect):
        own = replace(own, tallies=_summed_tallies(task, expired))
    else:
        task = replace(task, expect=None)
    found = dict(health.judge(task, own, context).problems)
    if task.once and own.finished_at and not own.forced:
        found.pop(Health.OVERDUE, None)  # It is due only to look for new subjects.
    if Health.FAILING in found:
        found[Health.FAILING] = found[Health.FAILING].after(_cannot_list())
    return found


def _rolled_up(task: Task, own: State, census: JobCensus, expired: expiry.Totals) -> State:
    seen = [*census.latest, *(each.state for each in census.judged_now)]
    present = [each for each in seen if not each.left_at]
    ran = [*present, *([own] if own.last_status == "failed" else [])]
    latest = max(ran, key=lambda each: each.last_run or 0.0, default=State.unseen(own.id, own.now))
    holder = max([own, *seen], key=lambda each: (each.running, each.lapsed))
    throttled = [each for each in present if each.throttled_since]
    longest_held = min(throttled, key=lambda each: each.throttled_since or 0.0, default=own)
    unwell = [each.state for each in census.examples(_NAMED, paused=False)]
    errors = [each for each in [*ran, *unwell, own] if each.last_error]
    has_work = census.waiting or census.open or (own.jobs_at or 0.0) > own.now
    # Of the task's own runs, only those that failed are runs to a reader.
    totals = Counter({"runs": own.failures, "failures": own.failures})
    totals.update(census.sums.totals)
    totals.update(expired.counts)
    taken: dict[str, Any] = {
        **{name: totals[name] for name in summaries.TOTALS},
        **{name: getattr(latest, name) for name in ("last_run", "last_duration", "last_status", "last_reason")},
        "last_items_failed": latest.last_items_failed,
        **{name: getattr(holder, name) for name in ("owner", "lease_until", "beat_until")},
        **{name: getattr(longest_held, name) for name in ("throttled_since", "throttle_reason")},
    }
    return replace(
        own,
        quarantined=census.quarantined,
        last_success=census.sums.last_success or None,
        last_error=max(errors, key=lambda each: each.last_run or 0.0, default=own).last_error,
        overruns=max((each.overruns for each in present), default=0),
        jobs_at=own.jobs_at if has_work else None,
        progress=Progress(),
        tallies=Tallies(versions=_versions(task, own, present), hours=own.tallies.hours, triggers=own.tallies.triggers),
        **taken,
    )


def _versions(task: Task, own: State, some: Iterable[State]) -> dict[str, dict[str, Any]]:
    """The code has had a good run if any job has had one with it."""
    entries = [each.tallies.versions.get(task.version, {}) for each in some]
    fared = {"passed": any(each.get("passed") for each in entries)}
    if starts := [each["first_run"] for each in entries if "first_run" in each]:
        fared["first_run"] = min(starts)
    return {task.version: fared | {"waits": own.tallies.versions.get(task.version, {}).get("waits", False)}}
