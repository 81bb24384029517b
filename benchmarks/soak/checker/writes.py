"""No task undoes a visitor's committed write. The visitors' writes are replayed and compared with the rows."""

from collections import Counter
from dataclasses import dataclass

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict


@dataclass
class _Expected:
    updates: int = 0
    deposits: int = 0
    withdrawn: object = None  # the write that did so
    deleted: object = None


def acknowledged(evidence):
    """Each write that was answered with 200 is on record, so the replay leaves none out."""
    recorded = Counter(write.request for write in evidence.writes)
    made = [request for request in evidence.requests if request.path.startswith("/write/")]
    answered = [request for request in made if request.answer == 200]
    violations = [
        f"{request.path} was told of {request.body} changes, and {recorded[request.path]} are on record"
        for request in answered
        if int(request.body) != recorded[request.path]
    ]
    done = {(write.task, write.action) for write in evidence.writes}
    violations += [f"no visitor got to {action} a row of {task}" for task, action in set(evidence.stack.writes) - done]
    unanswered = sum(request.path in recorded for request in made if request.answer != 200)
    return Verdict(f"{len(answered):,} writes, and {unanswered} that committed with no answer", violations)


def saved(evidence):
    """The batches write whole rows, so a stale one would undo an update, a deposit, a withdrawal or a deletion."""
    violations, audited, closed = [], Counter(evidence.receipts), dict(evidence.receipts)
    for task in terms.SAVING:
        violations += _differences(evidence, task)
        for number, expected in _replay(evidence, task).items():
            changes = expected.updates + expected.deposits
            seen = expected.deleted.seen if expected.deleted else closed.get(terms.closing(task, number), changes)
            if seen != changes:
                violations.append(f"{task} {number} was deleted with {seen} of its {changes} changes")
            if not (row := evidence.visited[task].get(number)):
                continue
            if row.balance != expected.deposits * terms.DEPOSIT + row.audits:
                history = f"{expected.deposits} deposits and {row.audits} audits"
                violations.append(f"{task} {number} has a balance of {row.balance} after {history}")
            if expected.withdrawn and row.audits != expected.withdrawn.seen:
                violations.append(f"{task} {number} was handled after it had left items()")
            # Without a transaction, a fault can come between a save and its receipt.
            if task not in terms.NOT_ATOMIC and row.audits != audited[task, number]:
                violations.append(f"{task} {number} shows {row.audits} of {audited[task, number]} saves")
    saves = ", ".join(f"{task} {len(evidence.numbers(task)):,}" for task in terms.SAVING if evidence.visited[task])
    deleted = sum(" closed " in name for name in closed)
    refused = sum(len(evidence.numbers(f"{task} quarantine")) for task in terms.ACCOUNTS)
    figures = f"{_count(evidence, terms.SAVING):,} changes by visitors; saves by {saves}"
    return Verdict(f"{figures}; {deleted:,} rows deleted, {refused} quarantined", violations)


def spared(evidence):
    """A purge may delete a row that is due, and no other."""
    violations, figures = [], []
    for task in terms.PURGING:
        violations += _differences(evidence, task)
        rows, replay = evidence.visited[task], _replay(evidence, task)
        revived = sum(bool(expected.withdrawn) for expected in replay.values())
        purged = sum(number not in rows and not expected.deleted for number, expected in replay.items())
        figures.append(f"{task} {revived:,} revived and {purged:,} purged")
    violations += [
        f"carts {number} has lines with {row.lines} updates"
        for number, row in evidence.visited["carts"].items()
        if row.lines != [0 if row.due else 1]
    ]
    return Verdict(", ".join(figures), violations)


def complete(evidence):
    """Once the visitors have stopped: a task that does nothing undoes nothing, and must not pass for that."""
    violations = [
        f"{task} never got to {number}"
        for task, rows in evidence.visited.items()
        for number, row in rows.items()
        if row.due and (task in terms.PURGING or not (row.audits or _is_set_aside(evidence, task, number)))
    ]
    return Verdict(f"{sum(write.action == 'insert' for write in evidence.writes):,} rows inserted", violations)


def _is_set_aside(evidence, task, number):
    """A bad row, or one that a visitor changed under a handler that cannot be repeated."""
    if task == terms.SPLIT:
        return terms.is_bad(number)
    return task in terms.NOT_ATOMIC and number in evidence.numbers(f"{task} quarantine")


def _differences(evidence, task):
    for number, expected in _replay(evidence, task).items():
        row = evidence.visited[task].get(number)
        if expected.withdrawn and (expected.deleted or (row and row.due)):  # visitors delete only due rows
            yield f"{task} {number} was due again after a visitor had withdrawn it"
        elif row is None:
            if expected.withdrawn:
                yield f"{task} {number} was deleted after a visitor had revived it"
            elif not expected.deleted and task not in terms.PURGING and not terms.is_closed(task, number):
                yield f"{task} {number} is gone, and no visitor deleted it"
        elif expected.deleted:
            yield f"{task} {number} came back after a visitor had deleted it"
        elif row.updates != expected.updates:
            yield f"{task} {number} has {row.updates} of its {expected.updates} updates"


def _replay(evidence, task):
    rows = {}
    for write in evidence.writes:
        if write.task == task:
            expected = rows.setdefault(write.row, _Expected())
            match write.action:
                case "update":
                    expected.updates += 1
                case "deposit":
                    expected.deposits += 1
                case "withdraw":
                    expected.withdrawn = write
                case "delete":
                    expected.deleted = write
    return rows


def _count(evidence, tasks):
    return sum(write.task in tasks for write in evidence.writes)
