"""What is known about a task. Times are seconds since the epoch, on the database's clock."""

from dataclasses import dataclass, field
from typing import Any

from maintenance.rules.progress import Progress
from maintenance.rules.ranges import Split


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


@dataclass(kw_only=True)
class Record:
    """The columns of a task's state row."""

    name: str
    first_seen: float
    revision: int = 0
    fence: int = 0
    lease_until: float | None = None
    owner: RunOwner | None = None
    hung: bool = False
    progress: Progress = field(default_factory=Progress)
    slot: float | None = None  # the cron slot that has been started and is still owed
    calendar_at: float | None = None  # no slot up to here is owed
    served_at: float | None = None  # at_least_every counts from here
    nudges_served: int = 0
    force_served: float = 0.0
    cooldown_until: float = 0.0
    backoff_until: float = 0.0
    watermark: float | None = None  # run.last_success
    last_run: float | None = None
    last_duration: float = 0.0
    last_success: float | None = None
    last_status: str = ""
    last_reason: str = ""
    last_error: str = ""
    failures_in_a_row: int = 0
    overruns: int = 0
    runs: int = 0
    failures: int = 0
    processed: int = 0
    items_failed: int = 0
    tallies: Tallies = field(default_factory=Tallies)
    finished_at: float | None = None  # when a task with once=True first did its work
    held_since: float | None = None  # from when a throttle has allowed it no progress
    held_why: str | None = None
    split: Split | None = None  # while several workers share its pass


@dataclass(kw_only=True)
class State(Record):
    """The state row together with its control row and a summary of its ledger, as read at `now`."""

    now: float
    paused: bool = False
    resumed_at: float = 0.0  # or last paused
    nudges: int = 0
    nudged_at: float = 0.0
    forced_at: float = 0.0
    queued_until: float = 0.0
    beat_until: float = 0.0  # how far the present holder's heartbeat has carried the lease
    beat_hung: bool = False
    retry_at: float | None = None
    quarantined: int = 0
    subject: str | None = None  # of a job: JSON that names its subject or holds its parameters
    round_slot: float | None = None  # of a job: the last cron slot that its task handed down
    left_at: float | None = None  # of a job: since when for_each has not returned its subject
    ready_at: float | None = None  # of a job: its place in line. Of its task: when requests may next serve any
    jobs_at: float | None = None  # of a task: the earliest `ready_at` of its jobs
    site_recorded_at: float | None = None  # when the record of the real site was last written
    workers: tuple["State", ...] = ()  # of a task whose pass is split: the row of each worker that is on it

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
        return self.resumed_at if self.paused else 0.0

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
