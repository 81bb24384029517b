"""What a queue's workers call, and how a task is handed to them."""

import time
from dataclasses import replace

from django.db import Error

from maintenance import conf, queues, runner, text
from maintenance.batch.shared import entry
from maintenance.declare import registry
from maintenance.jobs import rounds
from maintenance.process import log, shutdown
from maintenance.rules import admission
from maintenance.rules.admission import Trigger
from maintenance.rules.job_id import JobId
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.result import Reason, Status
from maintenance.rules.state import State
from maintenance.run.pace import SharedPace
from maintenance.run.request import RunRequest
from maintenance.store import clusters, controls, copies, database, jobs, shares
from maintenance.store.clusters import Standing
from maintenance.watch import staleness
from maintenance.watch.cluster_health import needs_worker

_OUTAGE_POLL = 0.5
_STOP_POLL = 0.5


class _WorkerPace(SharedPace):
    """Ends a batch's run early when the cluster is stopping. A process manager would not wait for a whole slice."""

    def __init__(self) -> None:
        super().__init__()
        self.stopping, self._next_look = False, 0.0

    def between_transactions(self, *, one_writer: bool) -> None:
        super().between_transactions(one_writer=one_writer)
        # The queue is seldom asked, because its answer takes a lock that all of the cluster's processes share.
        if not self.stopping and time.monotonic() >= self._next_look:
            self.stopping, self._next_look = queues.get().is_stopping(), time.monotonic() + _STOP_POLL
            if self.stopping:
                shutdown.get().set()


def sweep(cluster: str) -> None:
    """Each minute: stamp the cluster as alive, reap lapsed leases, and queue what is due."""
    clusters.stamp(cluster)
    staleness.check_self()
    queues.get().swept(cluster)
    tasks, copy = registry.tasks(), copies.check()
    known = jobs.read_all(create=tasks)
    for name, task in tasks.items():
        if copy and copy.holds(task):
            continue
        state = runner.reap(task, known[name])
        ours = (task.cluster == cluster and not conf.get().mode_error) or name == WATCHDOG
        if ours and admission.decide(task, state, trigger=Trigger.SCHEDULE).starts:
            _enqueue(task, state, cluster)


def work(name: str) -> None:
    """One run, or one slice of a batch. The message has only the name: the state row says what is owed."""
    if not (task := registry.tasks().get(JobId.parse(name).task)):
        log.warning("This worker has no task named %s, so it is left for one with newer code.", text.line(name))
        return
    # When workers share a pass, each message is named after a worker's row, but any message may take any free row.
    task = registry.get(name) if task.has_jobs else task
    cluster, timed_out = queues.get().this_worker()
    seconds = queues.get().slice_seconds(cluster)
    try:
        controls.expire_mark(name)
    except Error:
        _requeue_after_outage(task, name, cluster, time.monotonic() + seconds)
        return
    staleness.check_self()
    interrupts, pace = {timed_out: Reason.TIMEOUT}, _WorkerPace()
    request = RunRequest(Trigger.SCHEDULE, cluster=cluster, budget=seconds, pace=pace, interrupts=interrupts)
    try:
        result, state = rounds.attempt(task, request)
    finally:
        if pace.stopping:  # The worker may have more messages in hand, and a function cannot resume as a batch does.
            shutdown.get().clear()
    if result.status is not Status.SKIPPED:
        # Sweeps may have waited behind this run, and the cluster must not look stopped meanwhile.
        clusters.stamp(cluster)
    if state and (result.reason in (Reason.BUDGET, Reason.THROTTLED) or task.has_jobs):
        if result.reason is Reason.THROTTLED:  # Ask the throttle again soon, since the next sweep is a minute away.
            time.sleep(min(admission.RECHECK_THROTTLE, seconds / 2))
            state = jobs.read(task.name)
        if not task.has_jobs or admission.decide(task, state, trigger=Trigger.SCHEDULE).starts:
            _enqueue(task, state, cluster)


def offer(task: Task, state: State) -> bool:
    """Queue the task if its cluster will take it. True if a message is on its way."""
    request_sweeps()
    if state.queued:
        return True
    standing = clusters.read_standing(task.cluster)
    # A task that can run in a web process, such as the watchdog, does not wait behind a busy cluster's other jobs.
    takes = standing is Standing.LIVE or (standing is Standing.BUSY and needs_worker(task))
    return takes and queues.get().reaches(task.cluster) and _enqueue(task, state, task.cluster)


def request_sweeps() -> None:
    """Send the minute's sweep to each cluster that has no scheduler to do so."""
    queue = queues.get()
    for cluster in sorted(registry.clusters()):
        if queue.has_scheduler(cluster) or queue.why_unusable(cluster) or not queue.reaches(cluster):
            continue
        if clusters.take_sweep(cluster):
            try:
                queue.enqueue_sweep(cluster)
            except Exception as error:
                log.warning("A sweep of %s could not be queued: %s", cluster, text.describe(error))


def _enqueue(task: Task, state: State, cluster: str) -> bool:
    """Send one message, or one for each worker that a shared pass still wants. False if one could not be sent."""
    if copies.holds(task):
        return False
    if task.workers == 1 or not entry.is_shared(task, state):
        return _send(task, state, cluster)
    rows = [state, *shares.worker_rows([JobId.of_worker(task.name, number) for number in range(1, task.workers)])]
    unsent = [each for each in rows if not each.queued]
    wanted = entry.workers_wanted(task, state) - (len(rows) - len(unsent))
    return all(_send(replace(task, name=each.name), each, cluster) for each in unsent[: max(wanted, 0)])


def _send(task: Task, state: State, cluster: str) -> bool:
    # The row is marked as queued only briefly at first, because this process may die before the message is sent.
    if state.queued or not controls.mark_queued(state, min(task.lease, admission.QUEUED_FOR)):
        return True
    try:
        queues.get().enqueue(task, cluster)
    except Exception as error:
        log.warning("%s could not be queued: %s", task.name, text.describe(error))
        return False
    controls.extend_mark(state)
    return True


def _requeue_after_outage(task: Task, name: str, cluster: str, give_up_at: float) -> None:
    """Queue the task again once the database is back. Its row still says "queued", which would last for minutes."""
    while True:
        database.reset()
        time.sleep(_OUTAGE_POLL)
        try:
            controls.expire_mark(name)
            _enqueue(task, jobs.read(task.name), cluster)
            return
        except Error:
            if time.monotonic() > give_up_at:
                raise
