"""The run history."""

from django.db.models import QuerySet

from maintenance.models import Run
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner
from maintenance.store import database


def runs() -> QuerySet[Run]:
    return Run.objects.using(database.alias())


def add(name: str, holder: RunOwner, outcome: Outcome) -> None:
    result = outcome.result
    runs().create(
        task=name,
        started=holder.started,
        duration=outcome.duration,
        status=result.status.value,
        reason=result.reason.value,
        trigger=holder.trigger,
        processed=result.processed,
        items_failed=result.items_failed,
        counters=outcome.counters,
        error=result.error,
        traceback=outcome.traceback,
        output=outcome.output,
        host=holder.host,
        pid=holder.pid,
        process_started=holder.process_started,
        release=holder.release,
        code=holder.code,
    )
