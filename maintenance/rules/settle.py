"""What the end of a run does to a task's state."""

from dataclasses import dataclass, field, replace
from typing import Any

from maintenance.rules import admission, backfills, expect, time_left, waits
from maintenance.rules.backlog import Backlog
from maintenance.rules.brake import Brake
from maintenance.rules.options import Task
from maintenance.rules.placement import CUT_OFFS_TO_MOVE
from maintenance.rules.progress import Progress
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.state import COUNTERS_KEPT, PutOffBy, RunOwner, State, Tallies

HOURS_KEPT = 48
_LONGEST_GAP = 300.0  # Of a longer wait between two runs, the rest may have been a pause or an outage.
_VERSIONS_KEPT = 4
_OUTPUT_STEPS = 60


@dataclass(frozen=True, kw_only=True)
class Outcome:
    result: Result
    duration: float
    traceback: str = ""
    exception: BaseException | None = None  # what the task raised, if this process saw it
    output: str = ""
    counters: dict[str, float] = field(default_factory=dict)
    deletes: dict[str, int] = field(default_factory=dict)  # the rows that a purge deleted, by model label
    blocked: int = 0  # the protected rows that a purge passed over
    served: bool = False  # the work that was asked for is done: the slot, the nudges, the interval
    progress: Progress | None = None  # set when a pass closes
    error_rate: float | None = None  # of the whole function run or pass, once that is finished
    backoffs: int | None = None  # where only items failed, the count that the back-off follows. 0: none
    lost_database: bool = False
    hung: bool = False  # its thread is still inside the body
    suspect: str = ""  # the digest of the item that it hung on, if that is known
    throttle_reason: str = ""  # what a throttle said
    moves: bool = False  # it was cut off in a web process, and the next run gets a process of its own
    put_off_by: PutOffBy | None = None  # who has made this run leave work undone, as earlier ones did
    measured_backlog: bool = False
    backlog: Backlog | None = None
    start_up: float = 0.0  # how long its process took to load
    period_until: float | None = None  # the end of the period that the task has read, if it has read one
    brake: Brake | None = None  # None if the run could not tell how much of its allowance it had used
    still_waits: bool = False  # it only found that its pass must go on waiting for approval

    @property
    def cost(self) -> float:
        """The seconds that a default cooldown is a multiple of."""
        return self.start_up + self.duration

    @property
    def died(self) -> bool:
        return self.lost_database or self.result.reason in (Reason.ABANDONED, Reason.TIMEOUT)

    @property
    def stored(self) -> bool:
        """Whether it goes into the history."""
        return self.result.status is not Status.IDLE and not (self.only_held or self.still_waits)

    @property
    def only_held(self) -> bool:
        """A throttle allowed it nothing, so it is not counted as a run."""
        return self.result.reason is Reason.THROTTLED and not (self.result.processed or self.result.items_failed)


def served(owner: RunOwner, now: float) -> dict[str, Any]:
    return {
        "slot": None,
        "slots_served_until": owner.slot or owner.opened,
        "nudges_served": owner.nudges,
        "served_at": now,
    }


def cut_short(task: Task, state: State, reason: Reason, message: str, now: float) -> Outcome:
    """For a run that someone else ends. One whose lease has lapsed lasted until its last renewal."""
    assert state.owner
    last_alive = state.held_until - task.lease if state.lapsed else now
    result = Result(Status.FAILED, reason, error=message)
    return Outcome(result=result, duration=max(0.0, last_alive - state.owner.started))


def settle(task: Task, state: State, owner: RunOwner, outcome: Outcome, now: float, jitter: float) -> State:
    """The state after this run. The fencing number rises, so nothing more of the run can land."""
    result = outcome.result
    failed = result.status is Status.FAILED
    died = task.is_batch and outcome.died
    new = replace(
        state,
        now=now,
        fence=state.fence + 1,
        lease_until=None,
        owner=None,
        hung=outcome.hung or (task.is_batch and _hung_item_remains(state, result)),
        progress=_progress(task, state, outcome).run_ended(died=died, hung=outcome.hung, at=outcome.suspect),
        brake=outcome.brake or (state.brake if state.split else state.brake._replace(room=0)),
        last_run=owner.started,
        last_duration=outcome.duration,
        last_status=result.status.value,
        last_reason=result.reason.value,
        last_error=result.error or state.last_error,
        last_items_failed=result.items_failed,
        consecutive_failures=_consecutive_failures(state, result),
        runs=state.runs + (not outcome.only_held),
        failures=state.failures + failed,
        processed=state.processed + result.processed,
        items_failed=state.items_failed + result.items_failed,
        tallies=state.tallies.copy(),
        **(served(owner, now) if outcome.served else {}),
    )
    new.finished_at = backfills.finished_at(task, state, result, served=outcome.served, now=now)
    new.throttled_since = new.throttle_reason = None
    if result.reason is Reason.THROTTLED:
        new.throttled_since, new.throttle_reason = (
            (outcome.only_held and state.throttled_since) or now,
            outcome.throttle_reason,
        )
    _note_delays(new, state, owner, outcome)
    if outcome.served and outcome.period_until:
        new.period_since = outcome.period_until
    if outcome.died and (state.died_in_work_from or 0.0) <= (state.served_at or 0.0):
        new.died_in_work_from = owner.opened
    sliced = new.progress.open and result.reason in (Reason.BUDGET, Reason.SHUTDOWN)
    if owner.stored_force and (sliced or result.reason is Reason.THROTTLED):
        new.force_served = 0.0  # the request stands until its pass is finished
    # A run that `when` turned away looked at nothing, so it is no success.
    if result.status in (Status.SUCCEEDED, Status.IDLE) and result.reason is not Reason.CONDITION:
        new.last_success = owner.started
        if outcome.served:
            new.last_complete_pass_at = owner.opened
    function_on_web = owner.trigger == "request" and not (task.is_batch or task.isolate)
    if task.isolate:
        new.overruns = 0
    elif function_on_web and result.status is not Status.IDLE:
        new.overruns = state.overruns + 1 if outcome.duration > task.budget else 0
    if outcome.duration > task.budget or result.reason in (Reason.ABANDONED, Reason.SHUTDOWN, Reason.TIMEOUT):
        new.tallies.ran_long = True
    # A hung item does not hold up the rest, unless run after run hangs with nothing done.
    goes_on = task.is_batch and outcome.hung and (new.consecutive_failures == 1 or result.processed > 0)
    cut_off = goes_on or result.reason in (Reason.ABANDONED, Reason.LOCK_LOST)
    cut_off = cut_off or result.reason is Reason.THROTTLED or outcome.moves
    # A function that stopped for its worker's exit has not done its work. It is tried again at once, but only once.
    cut_off = cut_off or (function_on_web and result.reason is Reason.SHUTDOWN and state.last_reason != Reason.SHUTDOWN)
    cooldown = waits.cooldown(task.cooldown, outcome.cost, catching_up=admission.is_catching_up(task, new))
    new.cooldown_until = now + cooldown if task.lock and not cut_off else 0.0
    goes_on = goes_on or (outcome.moves and new.consecutive_failures <= CUT_OFFS_TO_MOVE)
    wait = 0.0 if goes_on else _wait_after(new, outcome, jitter, once=task.once)
    if new.waits_for_approval:
        wait = max(wait, new.brake.recount_after(now))
    new.backoff_until = now + wait if wait else 0.0
    final = state.failure_is_final or (failed and not admission.will_run_again(task, new))
    new.failure_is_final = final and new.consecutive_failures > 0
    if not outcome.only_held:
        _count(new.tallies, task, owner, outcome, now)
        _judge_version(new.tallies, owner, outcome, waiting=bool(wait))
    return new


def _progress(task: Task, state: State, outcome: Outcome) -> Progress:
    """A backfill whose pass fails at its very end keeps its place. A new pass would handle every row again."""
    failed_at_end = outcome.progress and not (outcome.progress.open or outcome.served)
    if task.once and failed_at_end and outcome.result.status is Status.FAILED and state.progress.counts.done:
        return state.progress
    return outcome.progress or state.progress


def _note_delays(new: State, state: State, owner: RunOwner, outcome: Outcome) -> None:
    new.idle_seconds = time_left.idle_seconds(state, owner.started) if new.progress.open else 0.0
    if outcome.measured_backlog:
        new.backlog = outcome.backlog
    # A run that was turned away or cut off says nothing about whether the work is still being put off.
    if outcome.put_off_by or outcome.served or outcome.result.processed:
        again = outcome.put_off_by and outcome.put_off_by == state.put_off_by
        since = max(state.last_end, state.pause_changed_at)
        new.put_off_for = state.put_off_for + min(max(new.now - since, 0.0), _LONGEST_GAP) if again else 0.0
        new.put_off_by = str(outcome.put_off_by or "")


def _hung_item_remains(state: State, result: Result) -> bool:
    """A batch stays stuck while it has failed items, so that one alert covers every retry of the one that hung."""
    return state.hung and bool(
        state.retry_at or state.quarantined or result.items_failed or state.progress.probe.deaths
    )


def _consecutive_failures(state: State, result: Result) -> int:
    if result.status is Status.FAILED:
        return state.consecutive_failures + 1
    # Finding nothing while failed items wait for their retry is no recovery. Nor is being stopped at once.
    no_news = not result.processed and (result.status is Status.PARTIAL or state.retry_at is not None)
    return state.consecutive_failures if no_news or result.reason is Reason.CONDITION else 0


def _wait_after(new: State, outcome: Outcome, jitter: float, *, once: bool) -> float:
    result = outcome.result
    if outcome.backoffs is not None:
        return waits.back_off(outcome.backoffs, jitter) if outcome.backoffs else 0.0
    # A person who unlocks wants it to run, and one death is what any restart of a server causes.
    if result.reason is Reason.LOCK_LOST or (result.reason is Reason.ABANDONED and new.consecutive_failures == 1):
        return 0.0
    if result.status is Status.FAILED:
        return waits.back_off(new.consecutive_failures, jitter)
    still_due = (
        new.progress.open or (once and not new.finished_at) or (new.retry_at is not None and new.retry_at <= new.now)
    )
    if result.reason is Reason.STOPPED or (result.reason is Reason.CONDITION and (still_due or new.brake.hold)):
        return waits.AFTER_STOP
    return 0.0


def _count(tallies: Tallies, task: Task, owner: RunOwner, outcome: Outcome, now: float) -> None:
    result, hour = outcome.result, int(now // 3600)
    added = (1, int(result.status is Status.FAILED), result.processed, outcome.duration)
    before = tallies.hours.get(str(hour), [0, 0, 0, 0])
    tallies.hours[str(hour)] = [round(old + more, 4) for old, more in zip(before, added, strict=True)]
    tallies.hours = {key: counts for key, counts in tallies.hours.items() if int(key) > hour - HOURS_KEPT}
    tallies.triggers[owner.trigger] = tallies.triggers.get(owner.trigger, 0) + 1
    for name, amount in outcome.counters.items():
        if name in tallies.counters or len(tallies.counters) < COUNTERS_KEPT:
            tallies.counters[name] = tallies.counters.get(name, 0) + amount
            if amount < 0 and name not in tallies.fallen:
                tallies.fallen.append(name)

    window = expect.window(task.expect)
    if not window:
        tallies.unwatched_until = now
    tallies.output = [entry for entry in tallies.output if entry[0] > now - window]
    if window and result.processed and (task.is_batch or result.status is not Status.FAILED):
        step = window / _OUTPUT_STEPS
        same_step = tallies.output and tallies.output[-1][0] // step == now // step
        tallies.output.append([now, result.processed + (tallies.output.pop()[1] if same_step else 0)])


def _judge_version(tallies: Tallies, owner: RunOwner, outcome: Outcome, *, waiting: bool) -> None:
    version = f"{owner.code} {owner.release}"
    entry = tallies.versions.pop(version, {})
    if not waiting:
        for other in tallies.versions.values():
            other["waits"] = False
    entry["waits"] = waiting
    if outcome.result.reason is not Reason.CONDITION:
        entry.setdefault("first_run", owner.started)
    if outcome.result.status is Status.FAILED:
        entry["verdict"] = "failed"
    elif outcome.error_rate is not None:
        entry["verdict"] = "passed" if outcome.error_rate < 0.1 else "failed"
    entry["passed"] = entry.get("passed", False) or entry.get("verdict") == "passed"
    recent = list(tallies.versions.items())[1 - _VERSIONS_KEPT :]
    tallies.versions = {**dict(recent), version: entry}
