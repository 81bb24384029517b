"""What a trigger tells the runner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from maintenance.rules.result import Reason
from maintenance.run.pace import Pace


class Trigger(StrEnum):
    REQUEST = "request"
    SCHEDULE = "schedule"  # a django-q2 worker
    COMMAND = "command"
    MANUAL = "manual"  # run_now(), or a forced run that was stored for later


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    trigger: Trigger
    won: bool = False
    forced: bool = False
    past_pause: bool = False
    budget: float | None = None
    cluster: str = ""
    pace: Pace = field(default_factory=Pace)
    # Exceptions that come from the host, not the task: the run is recorded, then they are raised again.
    interrupts: Mapping[type[BaseException], Reason] = field(default_factory=dict)
    on_progress: Callable[[int], object] | None = None  # told how many more items have been settled
    stop_after: int | None = None
    redis: bool = True
