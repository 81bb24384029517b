"""Each task runs again within a lease and its back-off, once the faults end and a trigger comes."""

from statistics import median

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict

# What it takes for a trigger to come, whatever the lock does.
CACHED_SCHEDULE = 5.0  # a web process looks at the state this often
CLUSTER = 10.0  # django-q2 sleeps this long after a broker error, and `retry` redelivers after as long


def first_work(runs, calm):
    """The first run that began by itself after `calm` and got some work done."""
    for run in runs:
        # A run that only closes the pass of an earlier one takes no step, and succeeds.
        worked = not run.failed if run.task == terms.WATCHDOG else run.steps or run.ending.startswith("succeeded")
        if run.began > calm and run.trigger != "command" and worked:
            return run
    return None


def check(evidence):
    violations, waits, prompt = [], {"request": [], "schedule": []}, 0
    for task in evidence.stack.tasks:
        runs = evidence.runs_of(task)
        for calm, calm_ends in evidence.calms:
            if not (again := first_work(runs, calm)) or again.began > calm_ends:
                # A live run is work, whoever started it. The task waits only from the last sign of one.
                idle = calm_ends - _last_at_work(runs, calm, calm_ends)
                if idle >= min(calm_ends - calm, terms.LEASE + CACHED_SCHEDULE):
                    violations.append(f"{task} did not run in the last {idle:.0f} s of the calm at {calm:.2f}")
                continue
            before = [run for run in runs if run.began < again.began and (run.began < calm or run.trigger == "command")]
            since = _after_other_turns(evidence, again, _last_at_work(before, calm, again.began))
            # How long Python takes to start depends on the machine's load, and says nothing about the lock.
            wait = max(again.began - again.start_up - since, 0.0)
            target = terms.LEASE + earned_back_off(before)
            limit = target + CACHED_SCHEDULE + (CLUSTER if _came_by_cluster(evidence, again, calm) else 0)
            limit += evidence.locked_by_hangs(since, again.began)
            waits.setdefault(again.trigger, []).append(wait)
            prompt += wait <= target
            if wait > limit:
                violations.append(f"{task} waited {wait:.1f} s after the calm at {calm:.2f}; the limit is {limit:.1f}")
    spreads = [f"by {how} median {median(each):.1f} s, worst {max(each):.1f} s" for how, each in waits.items() if each]
    total = len(evidence.stack.tasks) * len(evidence.calms)
    return Verdict("; ".join([f"{prompt} of {total} within a lease and the back-off alone", *spreads]), violations)


def _came_by_cluster(evidence, run, calm):
    """One message stands for all the tenants, and requests leave them alone until a worker has taken it."""
    others = [each for each in evidence.runs if each.task in terms.TENANTS] if run.task in terms.TENANTS else []
    first = next((each for each in others if each.began > calm), run)
    return "schedule" in (run.trigger, first.trigger)


def _after_other_turns(evidence, run, since):
    """A task's jobs take turns, so each other tenant may have one before this run. Returns when the last one ended."""
    others = terms.TENANTS.keys() - {run.task} if run.task in terms.TENANTS else ()
    turns = [next((each for each in evidence.runs_of(task) if since < each.began < run.began), None) for task in others]
    return _last_at_work(filter(None, turns), since, run.began)


def _last_at_work(runs, since, until):
    signs = (at for run in runs for at in (*run.steps, *([] if run.failed else [run.ended])))
    return max((at for at in signs if since < at <= until), default=since)


def earned_back_off(runs):
    failures = 0
    for run in reversed(runs):
        if run.failed:
            failures += 1
        elif run.steps or run.task == terms.WATCHDOG:
            break
    return back_off(failures)


def back_off(failures):
    """As documented: 10 s, doubling with each failure in a row, and up to a fifth more."""
    return min(10 * 2 ** (failures - 1) * 1.2, 3600) * terms.BACK_OFF_SCALE if failures else 0.0
