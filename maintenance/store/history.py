"""The run history."""

from django.db.models import QuerySet
from django.dispatch import Signal

from maintenance.models import Run
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner
from maintenance.store import charsets, database

# Sent once for each run, by whoever has recorded its end. Arguments: task, owner, outcome.
run_ended = Signal()


def runs() -> QuerySet[Run]:
    return Run.objects.using(database.alias())


def add(name: str, owner: RunOwner, outcome: Outcome) -> None:
    result = outcome.result
    run = Run(
        task=name,
        started=owner.started,
        duration=outcome.duration,
        status=result.status.value,
        reason=result.reason.value,
        trigger=owner.trigger,
        processed=result.processed,
        items_failed=result.items_failed,
        counters={charsets.storable(Run, "error", key): amount for key, amount in outcome.counters.items()},
        error=result.error,
        traceback=outcome.traceback,
        output=outcome.output,
        host=owner.host,
        pid=owner.pid,
        process_started=owner.process_started,
        release=owner.release,
        code=owner.code,
    )
    charsets.save(run, "error", "traceback", "output", "host", "release")
