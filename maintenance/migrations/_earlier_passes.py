"""Tells the brake about the passes of releases 0.1 and 0.2, so that a purge with a history needs no approval.

It is part of migration 0006, and uses none of the package's other code, which will change.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MONTH = 30 * 86400
ENDS_A_PASS = ("drained", "expectation", "cancelled")


@dataclass
class Pass:
    items: int = 0
    runs: int = 0
    at: float = 0.0


def convert(rows: Callable[[str], Any]) -> None:
    batches = rows("TaskState").exclude(progress="").exclude(kind="worker").filter(brake=None)
    rounds, latest = Counter[str](), dict[str, float]()
    for name in list(batches.values_list("name", flat=True)):
        state = batches.get(name=name)
        progress = json.loads(state.progress)
        runs = rows("Run").filter(task=name).order_by("id").values_list("started", "reason", "processed")
        had_first, later = earlier_passes(state, progress, list(runs))
        brake: dict[str, Any] = {"passes": [had_first, largest_by_month(later)]}
        if progress["open"] and progress["total"] is not None:
            # The pass that is under way may finish at the size that it was known to have. 0 means that none was known.
            brake["asked_at"] = progress["started"]
            approval = {"asked_at": progress["started"], "at": time.time(), "items": progress["total"] or None}
            rows("Control").filter(name=name).update(approval=json.dumps(approval))
        batches.filter(name=name).update(brake=json.dumps(brake))
        if state.kind == "job" and had_first:
            recent = [each for each in later if each.at > time.time() - 12 * MONTH]
            rounds[state.task] += max((each.items for each in recent), default=0)
            latest[state.task] = max([latest.get(state.task, 0.0), *(each.at for each in recent)])
    for task, items in rounds.items():  # Nothing says which passes were in one round, so each job's largest counts.
        total = {"passes": [True, [[latest[task], items]] if items else []], "tables": {}}
        rows("Control").filter(name=task).update(round_total=json.dumps(total))


def earlier_passes(state: Any, progress: dict[str, Any], runs: list[Any]) -> tuple[bool, list[Pass]]:
    """Return whether the very first pass is over, and the passes after it. The oldest runs may have been pruned."""
    passes = [Pass()]
    for started, reason, processed in runs:
        passes[-1] = Pass(passes[-1].items + processed, passes[-1].runs + 1, started)
        if reason in ENDS_A_PASS:
            passes.append(Pass())
    passes = [each for each in passes[: -1 if progress["open"] else None] if each.items]
    counts = progress["counts"]
    finished = state.processed - (counts["done"] if progress["open"] else 0)
    pruned = Pass(state.processed - sum(processed for _started, _reason, processed in runs), state.runs - len(runs))
    if pruned.items <= 0:
        return bool(passes), passes[1:]
    if finished <= counts["last_size"]:
        return finished > 0, []
    # The state row has the whole size of the last pass, however many of its runs are left.
    last = Pass(counts["last_size"], at=passes[-1].at if passes else state.last_run or 0.0)
    if len(passes) > 1 and is_rest_of_first(passes[0], pruned):
        del passes[0]
    return True, [*passes, last]


def is_rest_of_first(oldest: Pass, pruned: Pass) -> bool:
    """Whether all the pruned runs look like earlier slices of the oldest pass, which is then the very first."""
    return oldest.runs > 1 and 0.5 < pruned.items / max(pruned.runs, 1) / (oldest.items / oldest.runs) < 2


def largest_by_month(passes: list[Pass]) -> list[list[float]]:
    by_month = {each.at // MONTH: each for each in sorted(passes, key=lambda each: each.items)}
    return [[each.at, each.items] for _month, each in sorted(by_month.items())[-13:]]
