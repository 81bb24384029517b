"""python -m benchmarks.soak"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks.soak import terms
from benchmarks.soak.checker import alerts, hosting, overlap, passes, recovery, rows, trees, waiting, writes
from benchmarks.soak.faults import menu
from benchmarks.soak.soak import Soak, plan
from benchmarks.soak.stacks import STACKS

CHECKS = {
    "written once": rows.once,
    "none lost": rows.complete,
    "isolated": rows.isolated,
    "filled once": passes.backfills_once,
    "all filled": passes.backfills_complete,
    "gates": passes.gates,
    "split once": passes.split_once,
    "split whole": passes.split_complete,
    "on record": writes.acknowledged,
    "none undone": writes.saved,
    "revived kept": writes.spared,
    "trees kept": trees.kept,
    "trees told": trees.told,
    "none left": writes.complete,
    "overlap": overlap.check,
    "lock kept": overlap.kept,
    "requests": hosting.requests,
    "recovery": recovery.check,
    "runs end": waiting.runs_end,
    "good work": waiting.good_work,
    "jobs once": waiting.jobs,
    "webhook": waiting.webhook,
    "alerted once": alerts.once,
    "none unsaid": alerts.complete,
    "flat": hosting.flat,
}
# For each part taken out: the fault to run under, and the checks that must each notice.
PROOFS = {
    "fencing": ("freeze", ["written once"]),
    "renewal": ("flush_redis", ["lock kept"]),
    "the_claim": ("flush_redis", ["overlap"]),
    # The visitors expose these three under any fault. SQLite has no row locks to take out, and no flush_redis either.
    "protection": ("stop_webhook", ["none undone"]),
    "revivals": ("stop_webhook", ["trees kept"]),
    "row_locks": ("flush_redis", ["revived kept"]),
    "timeouts": ("hang_function", ["good work"]),
    "finding_items": ("hang_item", ["good work"]),
    "passing_bad_rows": ("bad_rows", ["good work"]),
    "refusals": ("refuse_alert", ["webhook"]),
    "subjects": ("kill", ["written once"]),
    "finishing": ("kill", ["filled once"]),
    "isolation": ("kill", ["isolated"]),
    "leasing": ("flush_redis", ["split once"]),
    "handing_back": ("kill", ["split once"]),
}
# These hold work to a time, so they also fail on a machine that has none to spare.
_TIMED = {"lock kept", "recovery", "runs end", "good work", "webhook"}
_IN_A_CALM = {"good work", "webhook"}  # these count calm seconds, so each of a few faults gets a calm
_PROOF_FAULTS = 100  # at most: a proof ends with the first storm that shows the violation
_SHOWN = 5


def soak(folder, stack, kinds, options):
    began, seed, storms = time.monotonic(), options.seed, plan(options.faults, options.seed, kinds)
    with ExitStack() as exits:
        site = Soak(exits, folder, stack, storms, options.sabotage, patience=180 if options.untimed else 60)
        site.start()
        for number in range(len(storms)):
            site.calm(number, site.storm(number))
            print(f"storm {number + 1} of {len(storms)}, {time.monotonic() - began:.0f} s", file=sys.stderr)
        site.drain()
        evidence = site.evidence()
    took = time.monotonic() - began
    aimed = sum(bool(fault.holder) for fault in evidence.faults)
    print(f"{stack.name}: {len(evidence.faults)} faults, {aimed} at a lock holder, seed {seed}, {took:.0f} s")
    print(f"     {'machine':13}a load of {os.getloadavg()[1]:.1f} over five minutes, on {os.cpu_count()} cores")
    print(f"     {'faults':13}{tally(fault.kind for fault in evidence.faults)}")
    print(f"     {'triggers':13}{tally(run.trigger for run in evidence.runs)}")
    print(f"     {'endings':13}{tally(run.ending or 'none' for run in evidence.runs)}")
    names = [name for name in CHECKS if terms.SPLIT in stack.tasks or not name.startswith("split")]
    excused = _TIMED if options.untimed else ()
    return all([report(name, CHECKS[name](evidence), counts=name not in excused) for name in names])  # noqa: C419


def prove(folder, stack, part, seed):
    kind, names = PROOFS[part]
    unseen = list(names)
    needs_calm = _IN_A_CALM.issuperset(names)
    faults = 4 if needs_calm else _PROOF_FAULTS
    storms = plan(faults, seed, {kind: 1})
    folder.mkdir()
    with ExitStack() as exits:
        site = Soak(exits, folder, stack, storms, part)
        site.start()
        for number in range(len(storms)):
            forced = site.storm(number)
            if needs_calm:
                site.calm(number, forced)
            evidence = site.evidence()
            for name in list(unseen):
                if violations := CHECKS[name](evidence).violations:
                    print(f"caught  without {part}: {len(violations)} of '{name}', such as: {violations[0]}")
                    unseen.remove(name)
            if not unseen:
                return True
    print(f"MISSED  without {part}: {' and '.join(map(repr, unseen))} saw nothing in {faults} faults")
    return False


def report(name, verdict, *, counts):
    print(f"{'ok' if not verdict.violations else 'FAIL' if counts else 'late':5}{name:13}{verdict.figures}")
    for violation in verdict.violations[:_SHOWN]:
        print(f"       {violation}")
    if len(verdict.violations) > _SHOWN:
        print(f"       and {len(verdict.violations) - _SHOWN} more")
    return not (counts and verdict.violations)


def tally(names):
    return ", ".join(f"{name} {count:,}" for name, count in Counter(names).most_common())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description="A fault test. See docs/soak.md.")
    parser.add_argument("--stack", choices=STACKS, default="postgresql", help="what the site runs on")
    parser.add_argument("--kinds", nargs="+", metavar="FAULT", help="inject only these, equally often")
    parser.add_argument("--faults", type=int, default=500, metavar="N", help="how many to inject (default 500)")
    parser.add_argument("--seed", type=int, default=1, help="decides their kinds, order and lengths (default 1)")
    parser.add_argument("--keep", action="store_true", help="keep the journal and logs even if all is well")
    parser.add_argument("--untimed", action="store_true", help="on a busy machine: show lateness, but pass despite it")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prove-checker", nargs="*", choices=PROOFS, help="exit 0 only if each sabotage is caught")
    mode.add_argument("--sabotage", choices=[*PROOFS, "the_rest"], default="", help="soak with that part broken")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be 1 or more")
    stack = STACKS[options.stack]
    parts = [] if options.prove_checker is None else options.prove_checker or PROOFS
    if unknown := {*(options.kinds or ()), *(PROOFS[part][0] for part in parts)} - menu(stack).keys():
        parser.error(f"{stack.name} has no fault {', '.join(sorted(unknown))}. It has {', '.join(menu(stack))}")
    kinds = dict.fromkeys(options.kinds, 1) if options.kinds else menu(stack)

    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    folder, passed = Path(tempfile.mkdtemp(prefix="maintenance-soak-")), False
    try:
        if parts:
            passed = all([prove(folder / part, stack, part, options.seed) for part in parts])  # noqa: C419
        else:
            passed = soak(folder, stack, kinds, options)
    except KeyboardInterrupt:
        return 130
    finally:
        if passed and not options.keep:
            shutil.rmtree(folder)
        else:
            print(f"The journal, the faults and the site's log are in {folder}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
