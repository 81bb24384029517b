"""The health of one task or job."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from django.utils.translation import gettext as _

from maintenance import conf
from maintenance.rules import health, time_left, words
from maintenance.rules.health import Health, HealthContext
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State, Tallies
from maintenance.rules.time_left import Outlook
from maintenance.store import released


@dataclass(frozen=True)
class TaskReport:
    task: Task
    state: State
    problems: Mapping[Health, str]
    no_worker: str  # why a task that needs a cluster has none
    on_copy: bool = field(default=False, kw_only=True)  # whether it is held because the site is a copy

    @property
    def activity(self) -> str:
        """Why it is or isn't running."""
        web_off = conf.get().MODE == "off"
        return words.activity(self.task, self.state, no_worker=self.no_worker, web_off=web_off, on_copy=self.on_copy)

    @property
    def advice(self) -> str:
        if self.state.overruns < 3 or self.task.heavy or self.task.name == WATCHDOG:
            return ""
        message = _(
            "Its last %(n)d runs in a web process overran the budget of %(span)s. Make it heavy=True, or a Batch."
        )
        return message % {"n": self.state.overruns, "span": words.span(self.task.budget)}

    @property
    def done(self) -> bool:
        return self.task.once and self.state.done

    @property
    def health(self) -> Health:
        if not self.task.enabled:
            return Health.DISABLED
        if self.state.paused:
            return Health.PAUSED
        return next(iter(self.problems), Health.DONE if self.done else Health.OK if self.state.runs else Health.NEW)

    @property
    def unwell(self) -> bool:
        return self.health in self.problems

    @property
    def why(self) -> str:
        return self.problems.get(self.health) or f"{self.activity} {self.advice}".strip()

    @property
    def outlook(self) -> Outlook | None:
        """How far the open pass is."""
        return time_left.outlook(self.task, self.state)

    @property
    def tallies(self) -> Tallies:
        return self.state.tallies

    @property
    def counters(self) -> Tallies:
        """Tallies of which only `counters` and `fallen` need be right, which can be cheaper."""
        return self.state.tallies


def problems(task: Task, state: State, around: HealthContext, retried: Mapping[str, list[int]]) -> dict[Health, str]:
    """`retried` has, by name, the ids of the items that were let out of quarantine."""
    if state.left_at:
        return {}
    retrying = released.still_waiting(task.name, retried[task.name]) if task.name in retried and state.retry_at else ()
    return health.problems(task, state, replace(around, retrying=len(retrying)))
