"""The health of one task or job, and what it is doing."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.utils.translation import gettext as _

from maintenance import conf
from maintenance.rules import activity, health, time_left, words
from maintenance.rules.health import Health, HealthContext, Verdict
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State, Tallies
from maintenance.rules.time_left import Outlook


@dataclass(frozen=True)
class TaskReport:
    task: Task
    state: State
    verdict: Verdict
    context: HealthContext

    @staticmethod
    def of(task: Task, state: State, context: HealthContext) -> "TaskReport":
        return TaskReport(task, state, health.judge(task, state, context), context)

    @property
    def health(self) -> Health:
        return health.shown(self.verdict.health, enabled=self.task.enabled, paused=self.state.paused)

    @property
    def problems(self) -> Mapping[Health, str]:
        return self.verdict.problems

    @property
    def all_problems(self) -> Mapping[Health, str]:
        """What lists and filters show. For a task with jobs, it includes the problems of those that are paused."""
        return self.problems

    @property
    def worst_problem(self) -> Health | None:
        return min(self.all_problems, key=lambda problem: problem.rank, default=None)

    @property
    def unwell(self) -> bool:
        return self.health.is_problem

    @property
    def site_faults(self) -> dict[Health, str]:
        """The problems that fail the probes. A failed form job is one person's request, and no fault of the site."""
        problems = self.problems.items() if self.unwell else ()
        return {problem: why for problem, why in problems if not (self.task.form and problem is Health.FAILING)}

    @property
    def why(self) -> str:
        if self.unwell:
            return self.problems[self.health]
        problem = self.all_problems[worst] if (worst := self.worst_problem) else ""
        return " ".join(filter(None, [self.activity, problem, self.advice]))

    @property
    def activity(self) -> str:
        """Why it is or isn't running."""
        return activity.describe(self.task, self.state, self.context, web_off=conf.get().MODE == "off")

    @property
    def advice(self) -> str:
        if self.state.overruns < 3 or self.task.heavy or self.task.name == WATCHDOG:
            return ""
        message = _(
            "Its last %(n)d runs in a web process overran the budget of %(span)s. Set isolate=True or heavy=True, "
            "or make it a Batch."
        )
        return message % {"n": self.state.overruns, "span": words.span(self.task.budget)}

    @property
    def no_worker(self) -> str:
        return self.context.no_worker

    @property
    def on_copy(self) -> bool:
        return self.context.held_on_copy(self.state)

    @property
    def done(self) -> bool:
        return self.task.once and self.state.done

    @property
    def outlook(self) -> Outlook | None:
        """How far the open pass is."""
        return time_left.outlook(self.task, self.state)

    @property
    def tallies(self) -> Tallies:
        return self.state.tallies

    @property
    def counters(self) -> Tallies:
        """Tallies in which only `counters` and `fallen` need be right, which can be cheaper to read."""
        return self.state.tallies
