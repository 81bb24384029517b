"""No overlap outside the documented limit, and no lock taken from a run that could renew it."""

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict


def check(evidence):
    violations, within_limit = [], 0
    for task in sorted({run.task for run in evidence.runs} - {terms.SPLIT}):
        runs = evidence.runs_of(task)
        for index, run in enumerate(runs):
            # A run that is frozen between its claim and its first line begins after its successor, so look both ways.
            rivals = [other for other in runs[index + 1 : index + 20] if other.began < run.last_step]
            if not rivals:
                continue
            rival = rivals[0]
            if not any(_cut_off(each, rival.began, rival.began, evidence.faults) for each in (run, rival)):
                violations.append(f"{rival} began beside {run}, which was neither frozen nor cut off")
            elif late := _passed_check_ins(run, rivals):
                violations.append(f"{run} passed {late} check-ins after {rival} had taken over")
            else:
                within_limit += 1
    return Verdict(f"{len(evidence.runs):,} runs, {within_limit} overlaps within the limit", violations)


def kept(evidence):
    lost = [run for run in evidence.runs if run.ending == "failed/lock_lost"]
    violations = [
        f"{run} lost its lock, but was neither frozen nor cut off"
        for run in lost
        if not _cut_off(run, run.began, run.ended, evidence.faults)
    ]
    return Verdict(f"{len(lost) - len(violations)} runs lost it while frozen or cut off", violations)


def _passed_check_ins(run, rivals):
    """Those that it made after a rival had passed one, and so certainly held the lock."""
    taken_over = min((rival.steps[0] for rival in rivals if rival.check_ins), default=None)
    return sum(asked > taken_over for asked in run.check_ins) if taken_over else 0


def _cut_off(run, first, last, faults):
    """Whether a fault kept the run from renewing at some time from a lease before `first` until `last`."""
    return any(
        fault.began < last
        and fault.ended > first - terms.LEASE
        and (
            (fault.kind == "freeze" and fault.pid == run.pid)
            or ("database" in fault.servers and fault.host in ("", run.host))
        )
        for fault in faults
    )
