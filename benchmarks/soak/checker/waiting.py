"""Nothing blocks the rest. Only calm seconds count as waiting, since a storm may stop any work."""

from collections import Counter
from dataclasses import replace

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict, recovery

_TO_START = terms.LEASE + recovery.CACHED_SCHEDULE
_HANGS_EXCUSED = 3  # of one job: one to find it, one in its retry, and one that a fault kept from being recorded
_PER_BAD_ROW = 15 * 60 / 200 * terms.BACK_OFF_SCALE  # 200 in a row are passed within 15 minutes
_WEBHOOK_LIMIT = _TO_START + recovery.back_off(5)
_LONGEST_RUN = 45.0


def good_work(evidence):
    violations, worst = [], dict.fromkeys(terms.BLOCKED, 0.0)
    for job in evidence.jobs:
        if job.kind == "good":
            until = job.done_at or evidence.now
            wait, limit = evidence.calm_seconds(job.planted, until), _limit(evidence, job, until)
            worst[job.task] = max(worst[job.task], wait)
            if wait > limit:
                so_far = "" if job.done else " so far"
                violations.append(f"{job.task} job {job.id} waited {wait:.1f} s{so_far}; the limit is {limit:.1f}")
    waits = ", ".join(f"{task} {wait:.1f} s" for task, wait in worst.items())
    return Verdict(f"{sum(len(run.hangs) for run in evidence.runs)} hangs; worst {waits}", violations)


def _limit(evidence, job, until):
    """A start, the back-off that the storm earned, and a share for each hang and each bad row in the way."""
    runs = [run for run in evidence.runs_of(job.task) if run.began < until]
    starts = [*(began for began, _ in evidence.calms), evidence.calm_since or until]
    calm = min((began for began in starts if began > job.planted), default=until)
    limit, hangs, before = _TO_START, Counter(), [run for run in runs if run.began < calm]
    # Bad rows earn their task no back-off. But if another failure follows, their runs count among those in a row.
    if before and before[-1].ending != "failed/too_many_errors":
        limit += recovery.earned_back_off(before)
    if any(run.trigger == "schedule" and run.began > job.planted for run in runs):
        limit += recovery.CLUSTER
    for index, run in enumerate(runs):
        for hung in run.hangs if run.last_step > calm - terms.TIMEOUT else ():
            hangs[hung] += 1
            if hangs[hung] <= _HANGS_EXCUSED:
                limit += terms.TIMEOUT + recovery.CACHED_SCHEDULE + recovery.earned_back_off(runs[: index + 1])
    storm = max((ended for _, ended in evidence.calms if ended < job.planted), default=0.0)
    bad = [each for each in evidence.jobs if each.kind == "bad" and each.task == job.task and each.planted > storm]
    if ahead := sum(each.id < job.id for each in bad):
        # The allowance for a bad row is a tenth of the real one, so only a tenth of the time at work counts.
        spans = [(max(run.began, job.planted), min(run.ended or run.last_step, until)) for run in runs]
        at_work = sum(evidence.calm_seconds(*span) for span in spans)
        limit += _PER_BAD_ROW * ahead + (1 - terms.BACK_OFF_SCALE) * at_work
    return limit


def jobs(evidence):
    """Each good job was done once, and nothing that a hung call or a bad row wrote has stayed."""
    violations = [
        f"{job.task} job {job.id}, a {job.kind} one, was done {job.done} times"
        for job in evidence.jobs
        if job.done != (job.kind == "good")
    ]
    for task, counted in evidence.job_counts.items():
        if counted != (done := sum(job.done for job in evidence.jobs if job.task == task)):
            violations.append(f"{task} counted {counted} jobs, and {done} are done")
    kinds = Counter(job.kind for job in evidence.jobs)
    return Verdict(", ".join(f"{count} {kind}" for kind, count in kinds.items()), violations)


def webhook(evidence):
    """Each planted alert that the other channel got reaches the webhook soon after, unless it is a refused one."""
    waits = {
        key: evidence.calm_seconds(raised, evidence.posted.get(key, evidence.now))
        for key, raised in _owed(evidence).items()
    }
    violations = [
        f"{key} waited {wait:.1f} s for the webhook; the limit is {_WEBHOOK_LIMIT:.1f}"
        for key, wait in waits.items()
        if wait > _WEBHOOK_LIMIT
    ]
    figures = f"{len(evidence.posted)} taken, {len(evidence.refused)} refused for good"
    return Verdict(f"{figures}; worst wait {max(waits.values(), default=0):.1f} s", violations)


def runs_end(evidence):
    """Recovery counts a live run as work, so a pass that never ends must be caught here."""
    lengths = [(evidence.calm_seconds(run.began, run.last_step), run) for run in evidence.runs]
    violations = [f"{run} worked for {length:.0f} s of calm" for length, run in lengths if length > _LONGEST_RUN]
    return Verdict(f"the longest worked for {max((each for each, _ in lengths), default=0):.1f} s of calm", violations)


def is_over(evidence, since):
    """Whether all that waited at `since` has come, or has waited too long."""
    posted = all(key in evidence.posted for key, raised in _owed(evidence).items() if raised < since)
    undone = replace(evidence, jobs=[job for job in evidence.jobs if not job.done])
    return bool((posted or webhook(evidence).violations) and (is_done(evidence) or good_work(undone).violations))


def is_done(evidence):
    return all(job.done for job in evidence.jobs if job.kind == "good")


def _owed(evidence):
    first = {terms.planted_alert(alert): alert["at"] for alert in reversed(evidence.alerts)}
    return {key: at for key, at in first.items() if key and key not in evidence.refused}
