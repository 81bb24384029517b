"""A process finds out for itself that it runs old code, and says so for as long as it lives."""

from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from maintenance import conf, process
from maintenance.declare import registry
from maintenance.declare.decorator import code_of
from maintenance.rules.diagnoses import Diagnosis
from maintenance.rules.health import GRACE
from maintenance.store import clock, key_values
from maintenance.store.key_values import Kind, Known

_EVERY = 60.0


@dataclass
class _Watch:
    checked: float = field(default_factory=lambda: process.started.get())
    since: float | None = None


_watch = process.PerProcess(_Watch)


def check_self() -> None:
    """Compare this process's code with the disk, at most once a minute. If it is up to date, nothing is written."""
    watch, now = _watch.get(), clock.now()
    if abs(now - watch.checked) < _EVERY:
        return
    watch.checked = now
    tasks = registry.tasks().values()
    on_disk = {file: code_of(file) for file in {task.file for task in tasks}}
    changed = [task.name for task in tasks if on_disk[task.file] != task.code]
    release = conf.get().RELEASE
    synced = key_values.get(Kind.RELEASE) if release else None
    releases = [release, synced.value] if synced and synced.value and synced.value != release else None
    if changed or releases:
        watch.since = watch.since or now
        value = {"process": process.label(), "since": watch.since, "tasks": changed, "releases": releases}
        key_values.put(Kind.STALE, value, key=process.label())
    elif watch.since:
        watch.since = None
        key_values.put(Kind.STALE, None, key=process.label())


def by_task(reports: list[Known], now: float) -> dict[str, Diagnosis]:
    """A diagnosis for each task that runs old code. The key "" stands for all tasks."""
    found = {}
    for value, seen in reports:
        if not value or seen - value["since"] < GRACE or now - seen > GRACE:
            continue
        host, _colon, pid = value["process"].rpartition(":")
        where = {"process": _("Process %(pid)s on %(host)s") % {"pid": pid, "host": host}}
        if value["releases"]:
            old, new = value["releases"]
            what = _("%(process)s still runs release %(old)r, but the release that was deployed last is %(new)r.")
            found[""] = Diagnosis(what % (where | {"old": old, "new": new}), _("Restart that process."))
        for name in value["tasks"]:
            what = _("%(process)s still runs the code that it started with, although the task's file has changed.")
            found[name] = Diagnosis(what % where, _("Restart that process."))
    return found
