"""What a trigger tells the runner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from maintenance.rules.admission import RunMode, Trigger
from maintenance.rules.result import Reason, Result
from maintenance.run.pace import Pace, SharedPace
from maintenance.store.redis_lock import NoLock, RedisLock
from maintenance.store.schemas import Schema


@dataclass(frozen=True)
class RunRequest:
    trigger: Trigger
    mode: RunMode = RunMode.IF_DUE
    budget: float | None = None
    repeats: bool = True  # Whether a forced run may start a finished backfill again.
    approves: bool = False  # Whether a person has approved in advance a pass that the brake would hold.
    brakes: bool = True
    from_test_helper: bool = False
    cluster: str = ""
    pace: Pace = field(default_factory=SharedPace)
    moved_at: float = 0.0  # For a task that isolated itself, when its process was started, by the monotonic clock.
    callers_schemas: tuple[Schema, ...] = ()  # For an isolated run, the django-tenants schemas that its caller is in.
    lock: type[NoLock] = RedisLock
    # Exceptions that come from the host, not the task: the run is recorded, then they are raised again.
    interrupts: Mapping[type[BaseException], Reason] = field(default_factory=dict)
    on_progress: Callable[[int], object] | None = None  # Called with the number of items just handled.
    on_error: Callable[[BaseException], object] | None = None  # Called with the task's or an item's exception.
    on_result: Callable[[str, Result], object] | None = None  # Called with each job's name and result.
    # If this is set, a forced run waits until its throttle lets it go on, and calls this with its name and the reason.
    on_held: Callable[[str, str], object] | None = None
