"""Counts a task's jobs by their health. It uses each stored verdict that still holds, and judges the others now."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any

from maintenance.rules import setbacks
from maintenance.rules.health import Health, HealthContext
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.store import jobs, summaries, verdicts
from maintenance.store.summaries import Group
from maintenance.watch.task_report import TaskReport


class JobCensus:
    """As a sequence, it gives the jobs' names with the worst first. Like a QuerySet, it reads only the slice taken."""

    def __init__(self, task: Task, own: State, context: HealthContext) -> None:
        self._task, self._now = task, own.now
        stored, self.sums = summaries.groups(task, own.now)
        self.latest = summaries.latest(task, self.sums)
        self._trusted = verdicts.is_current(task, own.now)
        states = self._read(~self._trusted) if not all(each.current for each in stored) else []
        self._stored = [each for each in stored if each.current]

        self.running = sum(each.running for each in states)
        turns = [self.sums.last_turn, own.ready_at or 0.0, *(each.last_end for each in self.latest)]
        self.context = replace(context, last_turn_at=own.now if self.running else max(turns))
        # Verdicts are stored for a line that moves and for the real site, so they do not show these two cases.
        if self.context.copy_noticed_at is not None:
            states += self._distrust(jobs.Condition("s.problems <> ''"), lambda group: bool(group.problems))
        elif self.context.line_stands_still(own.now):
            states += self._distrust(summaries.in_line(own.now), lambda group: group.in_line)
        self.judged_now = [self.report(state) for state in {state.name: state for state in states}.values()]
        self.groups = [*self._stored, *map(self._group_of, self.judged_now)]
        self._examples: dict[Group, list[TaskReport]] = {}

        self.present = self.count(lambda group: True)
        self.paused = self.count(lambda group: group.paused)
        self.done = self.count(lambda group: group.health is Health.DONE)
        self.open = self.count(lambda group: group.pass_open)
        self.waiting = self.count(lambda group: group.in_line and not group.pass_open)
        self.quarantined = sum(group.quarantined for group in self.groups if not group.left)
        self.left_halfway = sum(group.size for group in self.groups if group.left and group.pass_open)

    def count(self, chosen: Callable[[Group], bool]) -> int:
        """Jobs that have left are never counted."""
        return sum(group.size for group in self.groups if not group.left and chosen(group))

    def report(self, state: State) -> TaskReport:
        return TaskReport.of(self._task.as_job(state.id), state, replace(self.context, stale=None))

    def examples(self, count: int, *, paused: bool) -> list[TaskReport]:
        """Return at least that many jobs with each problem, where there are so many."""
        found = [each for each in self.judged_now if each.problems and each.state.own_pause == paused]
        present = [each for each in self._stored if not each.left]
        ignored: dict[str, Any] = {"setback": None, "in_line": False, "pass_open": False, "size": 0, "quarantined": 0}
        kinds = {each._replace(**ignored) for each in present}
        for group in (each for each in kinds if each.problems and each.paused == paused):
            if group not in self._examples:
                self._examples[group] = [*map(self.report, summaries.examples(self._task, group, self._trusted, count))]
            found += self._examples[group]
        return found

    def open_passes(self) -> list[State]:
        stored = self._read(self._trusted & jobs.Condition("s.pass_open")) if self.open else []
        states = [*stored, *(each.state for each in self.judged_now)]
        return [state for state in states if state.progress.open and not state.left_at]

    def __len__(self) -> int:
        return sum(group.size for group in self.groups)

    def __getitem__(self, part: slice) -> list[str]:
        running_first = sorted(self.judged_now, key=lambda each: (not each.state.running, each.task.name))
        keyed = [(self._group_of(each).sort_key, each.task.name) for each in running_first]
        keyed += summaries.worst_first(self._task, self._stored, self._trusted, part.indices(len(self))[1])
        return [name for _key, name in sorted(keyed, key=itemgetter(0))][part]

    def _read(self, where: jobs.Condition) -> list[State]:
        return jobs.read_where(jobs.of_task(self._task.name) & where)

    def _distrust(self, where: jobs.Condition, chosen: Callable[[Group], bool]) -> list[State]:
        """Set aside the stored verdicts that `where` picks in SQL and `chosen` picks here, and return those jobs."""
        states = self._read(self._trusted & where) if any(map(chosen, self._stored)) else []
        self._trusted &= ~where
        self._stored = [group for group in self._stored if not chosen(group)]
        return states

    def _group_of(self, job: TaskReport) -> Group:
        state, problems = job.state, tuple(job.problems)
        in_line = state.ready_at is not None and state.ready_at <= self._now and not state.running
        flags = (state.progress.open, state.own_pause, bool(state.left_at), in_line)
        setback = setbacks.of(job.task, state)
        return Group(job.verdict.health, problems, setback, *flags, current=True, quarantined=state.quarantined)
