"""What is known about a task. Times are seconds since the epoch, on the database's clock."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from maintenance.rules.backlog import Backlog
from maintenance.rules.brake import Approval, Brake
from maintenance.rules.job_id import JobId, Kind
from maintenance.rules.progress import Progress
from maintenance.rules.ranges import Split

COUNTERS_KEPT = 50


@dataclass(frozen=True, kw_only=True)
class RunOwner:
    """Who runs a task, and which requests that run will have served."""

    trigger: str
    started: float
    host: str = ""
    pid: int = 0
    process_started: float = 0.0
    code: str = ""
    release: str = ""
    cluster: str = ""
    opened: float = 0.0  # when its pass began; for a function, when it started
    nudges: int = 0
    slot: float | None = None
    stored_force: bool = False  # it serves a forced request that was stored for later
    started_by: str = ""  # the user name of the person who made that request in the admin
    cancelled: bool = False  # its pass was cancelled, so it can commit nothing more


@dataclass(kw_only=True)
class Tallies:
    """Small summaries that outlive the run history."""

    hours: dict[str, list[float]] = field(default_factory=dict)  # runs, failures, items, seconds
    output: list[list[float]] = field(default_factory=list)  # time and count, for Expect(within=)
    unwatched_until: float = 0.0  # the last run that had no such window
    triggers: dict[str, int] = field(default_factory=dict)
    counters: dict[str, float] = field(default_factory=dict)
    fallen: list[str] = field(default_factory=list)  # the counters that a run has lowered
    versions: dict[str, dict[str, Any]] = field(default_factory=dict)  # how recent code has fared
    ran_long: bool = False  # whether any run has outlasted the budget or been cut off

    @classmethod
    def summed(cls, parts: Iterable["Tallies"]) -> "Tallies":
        """Add up the tallies of a task's jobs."""
        total, triggers = cls(), Counter[str]()
        for part in parts:
            for hour, counts in part.hours.items():
                total.hours[hour] = [a + b for a, b in zip(total.hours.get(hour, [0, 0, 0, 0]), counts, strict=True)]
            total.output += part.output
            total.unwatched_until = max(total.unwatched_until, part.unwatched_until)
            triggers.update(part.triggers)
            for counter, amount in part.counters.items():
                total.counters[counter] = total.counters.get(counter, 0) + amount
            total.fallen += [counter for counter in part.fallen if counter not in total.fallen]
        # Every job may name counters of its own.
        total.counters, total.triggers = dict(sorted(total.counters.items())[:COUNTERS_KEPT]), dict(triggers)
        return total

    def copy(self) -> "Tallies":
        """One that can be changed freely. deepcopy() would be most of the work of ending a run."""
        return Tallies(
            hours={hour: counts[:] for hour, counts in self.hours.items()},
            output=[entry[:] for entry in self.output],
            unwatched_until=self.unwatched_until,
            triggers=dict(self.triggers),
            counters=dict(self.counters),
            fallen=self.fallen[:],
            versions={version: dict(entry) for version, entry in self.versions.items()},
            ran_long=self.ran_long,
        )


class Renamed(NamedTuple):
    """What is left under a task's former name."""

    to: str
    at: float
    state_stayed: bool = False  # The new name had progress of its own, so this name's state was not moved.


class PutOffBy(StrEnum):
    VISITORS = "visitors"  # Other transactions keep locking or changing an item's rows.
    TASK = "task"  # The task raises StopBatch before it has done anything.


@dataclass(kw_only=True)
class Record:
    """The columns of a state row."""

    name: str
    task: str = ""
    key: str = ""
    kind: Kind = Kind.TASK
    first_seen: float

    revision: int = 0  # Every write raises it.
    fence: int = 0  # It rises when a run starts or ends, and a run can commit only under its own number.
    lease_until: float | None = None
    owner: RunOwner | None = None
    hung: bool = False

    progress: Progress = field(default_factory=Progress)
    split: Split | None = None  # Set while several workers share the pass.
    backlog: Backlog | None = None  # Set while the work needs more than one run.
    idle_seconds: float = 0.0  # How long the open pass has been paused or down.
    brake: Brake = field(default_factory=Brake)

    slot: float | None = None  # The cron slot that has been started and is still owed.
    slots_served_until: float | None = None
    served_at: float | None = None  # at_least_every counts from here.
    nudges_served: int = 0
    force_served: float = 0.0
    cooldown_until: float = 0.0
    backoff_until: float = 0.0
    finished_at: float | None = None  # When a task with once=True first did its work.
    throttled_since: float | None = None  # Since when a throttle has allowed no progress.
    throttle_reason: str | None = None
    put_off_for: float = 0.0  # For how many seconds run after run has put work off.
    put_off_by: str = ""

    last_complete_pass_at: float | None = None  # A task sees it as run.last_success.
    period_since: float | None = None  # Where the last finished period ended. A task sees it as run.since.
    died_in_work_from: float | None = None  # When the work began that a run died in. It counts if after `served_at`.
    last_run: float | None = None
    last_duration: float = 0.0
    last_success: float | None = None
    last_status: str = ""
    last_reason: str = ""
    last_error: str = ""
    last_items_failed: int = 0
    consecutive_failures: int = 0
    failure_is_final: bool = False  # One of those failures left nothing that would run the task again.
    overruns: int = 0
    runs: int = 0
    failures: int = 0
    processed: int = 0
    items_failed: int = 0
    tallies: Tallies = field(default_factory=Tallies)

    @property
    def id(self) -> JobId:
        return JobId(self.name) if self.kind is Kind.TASK else JobId(self.task, self.key, self.kind)


@dataclass(kw_only=True)
class State(Record):
    """A state row together with its control row and a summary of its failed items, as read at `now`."""

    now: float
    control_revision: int = 0
    paused: bool = False  # By a pause of its own, or by its task's.
    own_pause: bool = False
    pause_changed_at: float = 0.0  # When it was last paused or resumed.
    nudges: int = 0
    nudged_at: float = 0.0
    forced_at: float = 0.0
    forced_by: str = ""  # The user name of whoever made the latest forced request, if it came from the admin.
    forced_past_throttle: bool = False  # Whether that request ignores the task's throttles.
    queued_until: float = 0.0
    process_wanted_at: float | None = None  # When it began to wait, because its host had no room for an isolated run.
    missed_slots: int = 0  # A score, which rules/missed_slots.py explains.
    beat_until: float = 0.0  # How far the running task's heartbeat has extended the lease.
    beat_hung: bool = False
    approval: Approval | None = None  # The latest one, which may be for a pass that is over.
    site_recorded_at: float | None = None  # When the record of the real site was last written.

    retry_at: float | None = None  # The earliest retry among its failed items.
    quarantined: int = 0
    released: int = 0  # Items that a person has let out of quarantine, and that have yet to succeed.

    subject: str | None = None  # For a job, JSON that names its subject or holds its parameters.
    round_slot: float | None = None  # For a job, the last cron slot that its task handed down.
    left_at: float | None = None  # For a job, since when for_each has not returned its subject.
    ready_at: float | None = None  # For a job, its place in line. For a task, when requests may next serve its jobs.
    jobs_at: float | None = None  # For a task, the earliest `ready_at` of its jobs.
    renamed: Renamed | None = None  # Set if the task has moved to another name. No run starts under this one.
    workers: tuple["State", ...] = ()  # For a task whose pass is split, the row of each worker that is on it.

    @classmethod
    def unseen(cls, job: JobId, now: float) -> "State":
        """The state of a task or job that is not stored yet."""
        return cls(name=job.name, task=job.task, key=job.key, kind=job.kind, first_seen=now, now=now)

    @property
    def waits_for_process(self) -> bool:
        return (self.process_wanted_at or 0.0) > (self.last_run or 0.0)

    @property
    def approved(self) -> Approval | None:
        """The approval of the present pass, if it has one."""
        return self.approval if self.approval and self.approval.asked_at == self.brake.asked_at else None

    @property
    def waits_for_approval(self) -> bool:
        return self.brake.hold is not None and not self.approved

    @property
    def running(self) -> bool:
        return self.lease_until is not None and self.held_until > self.now

    @property
    def lapsed(self) -> bool:
        return self.lease_until is not None and not self.running

    @property
    def held_until(self) -> float:
        return max(self.lease_until or 0.0, self.beat_until)

    @property
    def forced(self) -> bool:
        """Whether a stored request stands. A pause that came after it wins."""
        return self.forced_at not in (0.0, self.force_served) and self.forced_at > self.paused_at

    @property
    def paused_at(self) -> float:
        return self.pause_changed_at if self.paused else 0.0

    @property
    def queued(self) -> bool:
        return self.queued_until > self.now

    @property
    def done(self) -> bool:
        """For once=True: its work is finished, and no failed item is left."""
        return bool(self.finished_at) and not (self.progress.open or self.retry_at or self.quarantined)

    @property
    def last_end(self) -> float:
        return self.last_run + self.last_duration if self.last_run else 0.0
