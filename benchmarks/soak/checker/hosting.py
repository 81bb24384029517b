"""Maintenance does the site no harm: no request fails, and nothing leaks."""

from statistics import median

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict

# Two moments differ in which runs are on, and each of eleven holds two threads and two connections.
_ROOM = 22
# Each of steady's two workers can keep a connection on five threads, and has none just after a fault has cut them.
_KEPT = {"database connections": 10, "descriptors": 10}
_MEMORY_GROWTH = 1.1


def requests(evidence):
    kills = [fault for fault in evidence.faults if fault.kind == "kill" and fault.host == "web"]
    kills = [fault for fault in kills if fault.holder != terms.ISOLATED]  # that process serves no visitor
    violations, killed, cut_off = [], 0, 0
    for request in evidence.requests:
        if request.answer == 200:
            continue
        if request.body == terms.CONNECTION_LOST and any(_breaks(fault, request) for fault in evidence.faults):
            cut_off += 1
            continue
        if request.body == terms.DATABASE_LOCKED and _locked_out(request, evidence):
            cut_off += 1
            continue
        # A kill excuses the connections that its worker had, and never an error page. Under WSGI that is one.
        dropped = request.host == "web" and isinstance(request.answer, str)
        if dropped and (
            during := [each for each in kills if request.began < each.ended and each.began < request.ended]
        ):
            if evidence.stack.server != "uvicorn":
                kills.remove(during[0])
            killed += 1
        else:
            said = f"{request.answer} {request.body[:200]!r}"
            violations.append(f"{request.path} on {request.host} at {request.began:.2f} got {said}")
    excused = f"{killed} died with a killed worker, {cut_off} lost the database to a fault"
    return Verdict(f"{len(evidence.requests):,} made, {excused}", violations)


def _breaks(fault, request):
    """Whether the fault closed the connections of the request's host to the database while it was being served."""
    return (
        fault.kind in ("cut", "lose_answers", "restart_database")
        and "database" in fault.servers
        and fault.host in ("", request.host)
        and fault.began < request.ended
        and request.began < fault.ended
    )


def _locked_out(request, evidence):
    """Whether SQLite's lock may have been with a frozen process, a hang or another program for most of the wait."""
    held = (
        min(fault.ended, request.ended) - max(fault.began, request.began)
        for fault in evidence.faults
        if fault.kind in ("freeze", "lock_database")
    )
    hung = evidence.locked_by_hangs(request.began, request.ended)
    return hung + sum(max(seconds, 0) for seconds in held) > (request.ended - request.began) / 2


def flat(evidence):
    """The last quarter of the calms against the second. The first is the warm-up."""
    quarter = max(len(evidence.calms) // 4, 1)
    early, late = (
        [gauges for storm, gauges in evidence.readings if first <= storm < first + quarter]
        for first in (min(quarter, len(evidence.calms) - 1), len(evidence.calms) - quarter)
    )
    figures, violations = [], []
    for name in early[0]:
        # A leak raises the floor. Work in progress only raises the peaks.
        level = median if name == "memory" else min
        before, after = (level(gauges[name] for gauges in window) for window in (early, late))
        figures.append(f"{name} {before:.0f} to {after:.0f}" + (" MB" if name == "memory" else ""))
        if after > (before * _MEMORY_GROWTH if name == "memory" else before + _ROOM + _KEPT.get(name, 0)):
            violations.append(f"{name} grew from {before:.0f} to {after:.0f}")
    return Verdict(", ".join(figures), violations)
