"""Converts what releases 0.1 and 0.2 stored. It uses none of the package's code, which will change."""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from django.db import migrations
from django.db.migrations.exceptions import IrreversibleError
from django.db.models import F

from maintenance.migrations import _earlier_passes

WORKERS = "/#"  # This ended the `parent` of a worker's row.
DISMISSED = "(dismissed)"
CLUSTER_COLUMNS = {" (busy)": "busy_at", " (sent)": "sweep_sent_at", " (awaited)": "awaited_since", "": "swept_at"}
PAGE = 500
Rows = Callable[[str], Any]


def convert(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("maintenance", model).objects.using(schema_editor.connection.alias)

    controls = {control.name: control for control in rows("Control")}
    states = rows("TaskState").order_by("name")
    names = list(states.values_list("name", flat=True))
    for start in range(0, len(names), PAGE):
        for state in states.filter(name__in=names[start : start + PAGE]):
            convert_state(state, controls.get(state.name), rows)
    add_missing_tasks(rows)
    convert_pauses(rows, controls)
    convert_failed_items(rows)
    for fact in rows("KeyValue").filter(kind="forgotten"):
        value = json.loads(fact.value)
        totals = {"counts": value["totals"], "tallies": {"counters": value["counters"]}}
        rows("Control").filter(name=fact.task).update(expired_totals=json.dumps(totals))
    convert_deliveries(rows)
    convert_channel_failures(rows)
    convert_watchdog_memory(rows, controls)
    convert_clusters(rows)
    rows("KeyValue").filter(kind__in=["forgotten", "released", "channels", "watchdog", "cluster"]).delete()
    _earlier_passes.convert(rows)


def convert_state(state: Any, control: Any, rows: Rows) -> None:
    task, slash, key = state.name.partition("/")
    is_worker = bool(control and control.parent and control.parent.endswith(WORKERS))
    changes = {"task": task, "key": key, "kind": "worker" if is_worker else "job" if slash else "task"}
    if state.progress:
        changes["progress"] = dump(nested(json.loads(state.progress)))
    if state.split:
        split = json.loads(state.split)
        split["failure_already_counted"] = split.pop("excused")
        # The row of a split pass had a lease that never ended, to keep release 0.1 away from it.
        changes |= {"split": dump(split), "lease_until": None}
    rows("TaskState").filter(name=state.name).update(**changes)
    if is_worker:
        rows("Control").filter(name=state.name).update(parent=None)
    elif slash:
        rows("Run").filter(task=state.name).update(parent=task)
        if state.consecutive_failures >= 3:  # It has had its alert.
            rows("Control").filter(name=state.name).update(alerted_failure=state.failures)


def nested(flat: dict[str, Any]) -> dict[str, Any]:
    """The progress of a pass was one flat object, to which 0.2 had added keys."""

    def pick(**defaults: Any) -> dict[str, Any]:
        return {key: flat.get(key, default) for key, default in defaults.items()}

    def position(key: str) -> list[Any] | None:
        return None if flat.get(key) is None else [flat[key], flat.get(f"{key}_exact")]

    return {
        **pick(open=False, started=0.0, nudges=0, total=None),
        "cursor": {**pick(order="", top=None, last_value=None), "after": position("after"), "end": position("end")},
        "counts": pick(done=0, failed=0, last_size=0, run_done=0, run_failed=0),
        "breaker": {"failed_in_a_row": flat.get("streak", []), **pick(outage=False, backoffs=0, done_ahead=[])},
        "probe": {"items_left": flat.get("careful", 0), **pick(deaths=0, trying="", suspect="")},
        "ledger_cursor": flat.get("tidied", 0),
    }


def add_missing_tasks(rows: Rows) -> None:
    """A job could be stored before its task was. Now it is read together with its task's row."""
    stored = set(rows("TaskState").filter(kind="task").values_list("name", flat=True))
    for task, first_seen in dict(rows("TaskState").values_list("task", "first_seen")).items():
        if task not in stored:
            rows("Control").get_or_create(name=task)
            rows("TaskState").get_or_create(name=task, defaults={"task": task, "first_seen": first_seen})


def convert_pauses(rows: Rows, controls: dict[str, Any]) -> None:
    """A task's pause was copied to each of its jobs. Only a job that was paused later has a pause of its own."""
    for task in controls.values():
        if task.paused and not task.parent:
            rows("Control").filter(parent=task.name, pause_changed_at__lte=task.pause_changed_at).update(paused=False)


def convert_failed_items(rows: Rows) -> None:
    items = rows("FailedItem")
    items.filter(error__startswith="Another transaction held its rows").update(cause="postponed", postponements=1)
    items.filter(error__startswith="ItemDied").update(cause="died")
    for fact in rows("KeyValue").filter(kind="released"):
        ids = json.loads(fact.value)["ids"]
        for start in range(0, len(ids), PAGE):
            waiting = items.filter(task=fact.task, pk__in=ids[start : start + PAGE], retry_at__isnull=False)
            waiting.update(released_at=F("retry_at"))


def convert_deliveries(rows: Rows) -> None:
    """`sent_to` listed channels between spaces. The word "(dismissed)" stood before one that never got the alert."""
    deliveries, found = rows("Delivery"), {}
    for alert_id, sent_to in rows("Alert").values_list("id", "sent_to"):
        for previous, word in pairwise(["", *sent_to.split()]):
            if word != DISMISSED:
                status = "dismissed" if previous == DISMISSED else "sent"
                found[alert_id, word] = deliveries.model(alert_id=alert_id, channel=word, status=status)
    deliveries.bulk_create(found.values(), batch_size=PAGE)


def convert_channel_failures(rows: Rows) -> None:
    waiting = set(rows("Alert").filter(delivered=None).values_list("id", flat=True))
    for fact in rows("KeyValue").filter(kind="channels"):
        for channel, failure in json.loads(fact.value).items():
            rows("ChannelFailure").create(
                channel=channel,
                since=failure.get("since", fact.seen),
                failures=failure["failures"],
                error=failure["error"].encode("ascii", "backslashreplace").decode(),  # Any character set holds this.
                times_down=failure.get("down", 0),
                retry_at=failure["retry_at"],
            )
            for alert_id, (refusals, retry_at) in failure.get("refused", {}).items():
                if int(alert_id) in waiting:
                    values = {"status": "refused", "refusals": refusals, "retry_at": retry_at}
                    rows("Delivery").get_or_create(alert_id=int(alert_id), channel=channel, defaults=values)


def convert_watchdog_memory(rows: Rows, controls: dict[str, Any]) -> None:
    """One value held the incidents, by subject. That was a task's name, or a path such as "/cluster/<name>"."""
    with_forms = {each.parent for each in controls.values() if "params" in json.loads(each.subject or "{}")}
    for fact in rows("KeyValue").filter(kind="watchdog"):
        memory = json.loads(fact.value)
        for subject, incidents in memory.get("incidents", {}).items():
            task, _slash, path = subject.partition("/")
            for kind, incident in incidents.items():
                # A failed form job is no longer an incident of its task, so this one would end in a false recovery.
                if kind == "failing" and task in with_forms:
                    continue
                rows("Incident").create(
                    task=task,
                    service=path.partition("/")[2],
                    kind=kind,
                    status="open" if incident["open"] else "closed",
                    opened_at=0.0,  # The time was not stored.
                    flapping=incident["flapping"],
                    clear_since=incident["clear_since"],
                )
        parts = {"trigger_times": memory.get("chances", []), "first_chances": memory.get("unverified", {})}
        for kind, value in parts.items():
            rows("KeyValue").update_or_create(
                kind=kind, task="", digest=fact.digest, defaults={"value": dump(value), "seen": fact.seen}
            )


def convert_clusters(rows: Rows) -> None:
    """Each of a cluster's times was a value of its own, named by the cluster and a suffix."""
    for fact in rows("KeyValue").filter(kind="cluster"):
        name = json.loads(fact.value)
        suffix = next(suffix for suffix in CLUSTER_COLUMNS if name.endswith(suffix))
        rows("Cluster").update_or_create(name=name.removesuffix(suffix), defaults={CLUSTER_COLUMNS[suffix]: fact.seen})


def dump(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def refuse_if_work_is_stored(apps: Any, schema_editor: Any) -> None:
    states = apps.get_model("maintenance", "TaskState").objects.using(schema_editor.connection.alias)
    if states.filter(progress__contains='"after":[').exists():
        raise IrreversibleError(
            "An earlier release cannot read the stored cursors, and would do their work again. To go back, restore a "
            "backup from before the upgrade. To uninstall, first empty the table maintenance_taskstate."
        )


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0005_state_columns")]

    operations = [migrations.RunPython(convert, refuse_if_work_is_stored, hints={"model_name": "taskstate"})]
