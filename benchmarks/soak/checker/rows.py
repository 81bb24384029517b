"""No row lost or written twice."""

from collections import Counter
from itertools import pairwise

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict


def once(evidence):
    """What must hold at every moment."""
    violations = [wrong for task in terms.TABLE_SIZES for wrong in _walk(task, evidence.numbers(task))[0]]
    for task in terms.COUNTING:
        counted = Counter(evidence.numbers(task))
        violations += [
            f"{task} wrote {number} {counted[number]} times, not 2"
            for number in range(1, max(counted, default=0) + 1)
            if counted[number] != 2
        ]
    for task in ("feed", *(f"{batch} quarantine" for batch in ("feed", *terms.TABLE_SIZES))):
        violations += [
            f"{task} wrote {number} {times} times"
            for number, times in Counter(evidence.numbers(task)).items()
            if times > 1 or terms.is_bad(number) != task.endswith("quarantine")
        ]
    written = Counter(task for task, _ in evidence.receipts if task in (*terms.COUNTING, *terms.TABLE_SIZES, "feed"))
    return Verdict(", ".join(f"{task} {count:,}" for task, count in sorted(written.items())), violations)


def complete(evidence):
    """What must hold once the site has had time to finish."""
    violations, quarantined = [], 0
    for task, size in {**terms.TABLE_SIZES, "feed": evidence.feed_size}.items():
        aside = evidence.numbers(f"{task} quarantine")
        quarantined += len(aside)
        lost = set(range(1, size + 1)) - {*evidence.numbers(task), *aside}
        violations += [f"{task} neither did nor quarantined {number}" for number in sorted(lost)]
    for task in terms.TABLE_SIZES:
        violations += [f"{task} skipped {number} for good" for number in _walk(task, evidence.numbers(task))[1]]
    violations += [f"{task} never committed" for task in terms.COUNTING if not evidence.numbers(task)]
    return Verdict(f"{evidence.feed_size:,} feed items, {quarantined} bad items quarantined", violations)


def isolated(evidence):
    """Each run of the isolated function had a process to itself."""
    violations = [f"process {pid} ran it again" for pid in evidence.numbers(f"{terms.ISOLATED} again")]
    return Verdict(f"{len(evidence.runs_of(terms.ISOLATED)):,} runs", violations)


def _walk(task, written):
    """Pass after pass, a batch writes each good row in turn. Returns the breaks in that order, and the rows owed.

    One row may be passed over and come later, as a retry: that befalls a row under which runs keep dying.
    """
    good = [number for number in range(1, terms.TABLE_SIZES[task] + 1) if not terms.is_bad(number)]
    follows = dict(pairwise([None, *good, good[0]]))
    breaks, owed, last = [], set(), None
    for number in written:
        if number in owed:
            owed.remove(number)
            continue
        if number == follows[follows[last]]:
            owed.add(follows[last])
        elif number != follows[last]:
            breaks.append(f"{task} wrote {number} after {last}")
        last = number if number in follows else last
    return breaks, owed
