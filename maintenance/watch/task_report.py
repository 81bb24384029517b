"""The health of one task or job, and the answers to a reader's four questions about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from django.utils.translation import gettext as _

from maintenance import conf
from maintenance.rules import activity, commands, diagnoses, gaps, health, setbacks, time_left, words
from maintenance.rules.activity import Activity
from maintenance.rules.diagnoses import Diagnosis
from maintenance.rules.health import Health, HealthContext, Verdict
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.setbacks import Setback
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
    def setback(self) -> Setback | None:
        return setbacks.of(self.task, self.state)

    @property
    def shown(self) -> str:
        """The value whose label people see. It is the health, except where that would mislead them."""
        if self.state.left_at:
            return "left"
        if self.health in (Health.OK, Health.NEW, Health.DONE) and (self.setback or self.is_unresponsive):
            return self.setback or "not_responding"
        return "first_run" if self.health is Health.NEW and self._has_begun else self.health

    @property
    def is_unresponsive(self) -> bool:
        return self.state.lapsed or activity.is_silent(self.task, self.state)

    @property
    def _has_begun(self) -> bool:
        return self.state.running or self.state.progress.open

    @property
    def problems(self) -> Mapping[Health, str]:
        """Each problem with its explanation and advice, worst first."""
        return {problem: str(diagnosis) for problem, diagnosis in self.verdict.problems.items()}

    @property
    def all_problems(self) -> Mapping[Health, str]:
        """What lists and filters show. For a task with jobs, it includes the problems of those that are paused."""
        return {problem: str(diagnosis) for problem, diagnosis in self._all_diagnoses.items()}

    @property
    def _all_diagnoses(self) -> Mapping[Health, Diagnosis]:
        return self.verdict.problems

    @cached_property
    def troubles(self) -> list[Diagnosis]:
        """Every problem, worst first. A setback is told only where there is no problem, which would say more."""
        worst_first = sorted(self._all_diagnoses, key=lambda problem: problem.rank)
        return [self._all_diagnoses[problem] for problem in worst_first] or [*filter(None, [self._explain_setback()])]

    def _explain_setback(self) -> Diagnosis | None:
        return diagnoses.of_setback(self.task, self.state, self.setback) if self.setback else None

    @property
    def worst_problem(self) -> Health | None:
        return min(self._all_diagnoses, key=lambda problem: problem.rank, default=None)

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
        return words.joined(self.activity, self._activity.advice, *map(str, self.troubles[:1]), self.advice)

    @cached_property
    def _activity(self) -> Activity:
        return self._describe()

    def _describe(self) -> Activity:
        return activity.of(self.task, self.state, self.context, web_off=conf.get().MODE == "off")

    @property
    def activity(self) -> str:
        """What it is doing and when it runs next, in one line."""
        return str(self._activity)

    @property
    def is_it_well(self) -> list[str]:
        if self.troubles:
            return [trouble.what for trouble in self.troubles]
        if self.is_unresponsive:
            return [_("Its latest run has stopped responding, so that run may have failed.")]
        if self.state.last_success:
            when = words.relative(self.state.last_success, self.state.now)
            return [_("No problem is known. It last succeeded %(when)s.") % {"when": when}]
        if self.state.runs or self._has_begun:
            return [_("No problem is known, but it has not completed its work yet.")]
        return [_("No problem is known, but there is no run to judge by yet.")]

    @property
    def doing_now(self) -> str:
        return self._activity.now or _("It is not running at the moment.")

    @property
    def runs_next(self) -> str:
        return self._activity.next_run or _("That is decided when this run ends.")

    def what_to_do(self, buttons: Mapping[str, object] | None = None) -> list[str]:
        """The advice for the task's own page. `buttons` has the label of each button there, by the command's verb."""
        advice = [*(trouble.advice for trouble in self.troubles), self._activity.advice, self.advice]
        if self.is_unresponsive:
            advice.append(_("Check whether that run's process is alive. If it has died, the task unlocks itself."))
            advice.append(_("If this recurs, find out what stops its process."))
        here = [commands.on_own_page(each, self.task.name, buttons or {}) for each in dict.fromkeys(advice) if each]
        return here or [_("Nothing needs doing.")]

    @property
    def usual_gap(self) -> float | None:
        """For a task that runs by chance, the average seconds between its recent runs."""
        return gaps.usual(self.task, self.state)

    @property
    def advice(self) -> str:
        if self.state.overruns < 3 or self.task.heavy or self.task.name == WATCHDOG:
            return ""
        message = _(
            "Its last %(n)d runs each took longer than the %(span)s allowed in a web process, which can slow the "
            "site's pages. In its options, set isolate=True for a process of its own, or heavy=True for a queue worker."
        )
        return message % {"n": self.state.overruns, "span": words.span(self.task.budget)}

    @property
    def no_worker(self) -> Diagnosis | None:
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
