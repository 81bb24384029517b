"""Passes whose rows have no order among them, or that happen only once. Each leaves a receipt when it ends."""

import re
from collections import Counter
from itertools import pairwise

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict

_GOOD = [number for number in range(1, terms.SPLIT_SIZE + 1) if not terms.is_bad(number)]
_QUARANTINE = f"{terms.SPLIT} quarantine"
_RETRIES = 5  # rows that a pass may leave to their retries, since runs died on them


def backfills_once(evidence):
    violations, written = [], 0
    for task in sorted({task for task, _ in evidence.receipts if re.fullmatch(terms.backfill(r"\d+"), task)}):
        counted = Counter(evidence.numbers(task))
        written += counted.total()
        violations += [f"{task} wrote {number} {times} times" for number, times in counted.items() if times > 1]
        violations += _passes(evidence, task, terms.BACKFILL_SIZE)[1]
    return Verdict(f"{written:,} rows", violations)


def backfills_complete(evidence):
    violations = []
    for task in map(terms.backfill, range(len(evidence.calms))):
        lost = set(range(1, terms.BACKFILL_SIZE + 1)) - {*evidence.numbers(task)}
        violations += [f"{task} never wrote {number}" for number in sorted(lost)]
        if not evidence.numbers(f"{task} end"):
            violations.append(f"{task} never ended")
    return Verdict(f"{len(evidence.calms)} backfills", violations)


def gates(evidence):
    """RequireFinished lets a migration through once its backfill has handled every row, and no sooner."""
    violations = []
    for task in map(terms.backfill, range(len(evidence.calms))):
        if not (handled := evidence.numbers(terms.gate(task))):
            violations.append(f"the gate of {task} never opened")
        elif left := terms.BACKFILL_SIZE - min(handled):
            violations.append(f"the gate of {task} opened with {left} rows left")
    moved = sum(write.task == terms.BACKFILLS for write in evidence.writes)
    return Verdict(f"{len(evidence.calms)} gates, {moved:,} rows moved by visitors", violations)


def split_once(evidence):
    """No row is ever ahead of the passes. One may be behind, until its retry."""
    passes, violations = _passes(evidence, terms.SPLIT, len(_GOOD))
    written = Counter()
    for begun, rows in enumerate(passes, 1):
        for number in rows:
            if terms.is_bad(number):
                violations.append(f"the write of bad row {number} stayed")
            elif written[number] == begun:
                violations.append(f"pass {begun} wrote {number} again")
            else:
                written[number] += 1
    violations += [
        f"row {number} was quarantined {times} times"
        for number, times in Counter(evidence.numbers(_QUARANTINE)).items()
        if times > 1 or not terms.is_bad(number)
    ]
    repeats = len(evidence.numbers(f"{terms.SPLIT} end")) - (ended := len(passes) - 1)
    return Verdict(f"{written.total():,} rows, {ended} whole passes, {repeats} ends repeated", violations)


def split_complete(evidence):
    """Each row was written for each pass that has ended. One runner could do that too, so some must have shared."""
    passes = len(_passes(evidence, terms.SPLIT, len(_GOOD))[0]) - 1
    written = Counter(evidence.numbers(terms.SPLIT))
    violations = [
        f"row {row} was written in {written[row]} of {passes} passes" for row in _GOOD if written[row] < passes
    ]
    bad = set(range(1, terms.SPLIT_SIZE + 1)) - set(_GOOD)
    violations += [f"bad row {row} was never quarantined" for row in sorted(bad - {*evidence.numbers(_QUARANTINE)})]
    runs = [run for run in evidence.runs_of(terms.SPLIT) if run.steps]
    shared = sum(later.steps[0] < run.last_step for run, later in pairwise(runs))
    if not passes:
        violations.append("no pass ended")
    if not shared:
        violations.append("no two runners worked at once")
    return Verdict(f"{len(runs):,} runs, {shared:,} of them beside the one before", violations)


def _passes(evidence, task, size):
    """The rows of each pass, with the open one last, and the ends that closed none.

    As documented, on_pass_end() is repeated if its run fails before the end is recorded. Nothing else excuses that.
    """
    unrecorded = {number for run in evidence.runs_of(task) if run.failed for number in run.pass_ends}
    passes, violations, last_end = [[]], [], None
    for name, number in evidence.receipts:
        if name == task:
            passes[-1].append(number)
        elif name == f"{task} end":
            if (rows := len(set(passes[-1]))) >= size - _RETRIES:
                passes.append([])
            elif not unrecorded & {number, last_end}:
                violations.append(f"{task} ended pass {len(passes)} after {rows} of {size} rows")
            last_end = number
    return passes, violations
