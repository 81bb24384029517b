"""The verbs that change something without running it."""

from typing import Any

from maintenance import operations, queues, text
from maintenance.declare import registry
from maintenance.jobs import names, steering
from maintenance.management.terminal import Exit, Terminal, chosen, usage
from maintenance.rules import activity, admission, commands
from maintenance.rules.options import Task
from maintenance.store import controls, copies, jobs, ledger


def pause(terminal: Terminal, options: dict[str, Any]) -> Exit:
    changed = {task.name: controls.set_paused(task.name, True) for task in chosen(options)}
    return _tell(terminal, changed, "paused", "already paused")


def resume(terminal: Terminal, options: dict[str, Any]) -> Exit:
    changed = {task.name: controls.set_paused(task.name, False) for task in chosen(options)}
    for name in changed:
        if not (task := registry.get(name)).enabled:
            terminal.warn(f"{name} has enabled=False, so it still does not run by itself.")
        elif task.is_job and jobs.read(task.task_name).paused:
            terminal.warn(f"{task.task_name} is still paused, so {name} waits until that is resumed too.")
    return _tell(terminal, changed, "resumed", "was not paused")


def unlock(terminal: Terminal, options: dict[str, Any]) -> Exit:
    changed, code = {}, Exit.FINE
    for task in chosen(options):
        try:
            changed[task.name] = operations.unlock(task)
        except operations.Held as error:  # the other tasks are still unlocked, and told of
            terminal.warn(str(error))
            code = Exit.LOCKED
    _tell(terminal, changed, "unlocked", "was not locked")
    return code


def rewind(terminal: Terminal, options: dict[str, Any]) -> Exit:
    changed = {task.name: operations.rewind(task) for task in chosen(options)}
    unchanged = "has no unfinished work, so its next run starts from the first item anyway"
    return _tell(terminal, changed, "will start again from the first item", unchanged)


def cancel(terminal: Terminal, options: dict[str, Any]) -> Exit:
    changed, code = {}, Exit.FINE
    for task in chosen(options):
        try:
            changed[task.name] = operations.cancel(task)
        except operations.Held as error:
            terminal.warn(str(error))
            code = Exit.LOCKED
        if not task.is_batch and jobs.read(task.name).running:
            pause = commands.step("pause", task.name)
            terminal.warn(
                f"{task.name} is running, and cancel cannot stop this kind of task. To ask it to stop, {pause}."
            )
        if steering.keeps_its_place(task):
            resume = commands.step("resume", task.name)
            terminal.say(f"{task.name} is a one-off task, so it is paused and keeps its place. To continue, {resume}.")
    _tell(terminal, changed, "cancelled", "had no unfinished work and no requested run")
    return code


def forget(terminal: Terminal, options: dict[str, Any]) -> Exit:
    named, dry = list(dict.fromkeys(options["names"])), options["dry_run"]
    lost = [operations.would_forget(name) for name in named] if dry else operations.forget(named)
    terminal.data([{**each._asdict(), "changed": not dry} for each in lost])
    for each in lost:
        terminal.say(f"{each.name}: {'would delete' if dry else 'deleted'} {each}")
    return Exit.FINE


def rename(terminal: Terminal, options: dict[str, Any]) -> Exit:
    old, new, dry = options["old"], options["new"], options["dry_run"]
    carried, replaced = (operations.would_rename if dry else operations.rename)(old, new)
    terminal.data([{**carried._asdict(), "name": new, "old": old, "changed": not dry}])
    terminal.say(f"{new}: {'would take' if dry else 'took'} over from {old} {carried}")
    if replaced:
        terminal.say(f"That replaces its own totals, of {replaced} run{'s' * (replaced > 1)} that processed nothing.")
    return Exit.FINE


def retry(terminal: Terminal, options: dict[str, Any]) -> Exit:
    name = (task := names.find(options["name"])).name
    entries, left_out = ledger.entries(name, with_jobs=task.has_jobs), 0
    if keys := options["keys"]:
        # By digest for the exact key, or by the escaped form that `status` prints.
        found = {
            key: [entry.pk for entry in entries.filter(digest=text.digest(key)) or entries.filter(key=text.line(key))]
            for key in keys
        }
        if missing := [key for key, ids in found.items() if not ids]:
            raise usage(f"{name} has no failed item {missing[0]!r}. To list them, {commands.step('status', name)}.")
        entries = entries.filter(pk__in=[pk for ids in found.values() for pk in ids])
    else:
        left_out = entries.filter(retry_at__isnull=False).count()
        entries = entries.filter(retry_at__isnull=True)
    released = ledger.retry_now(entries)
    terminal.data([{"name": name, "released": released}])
    if released:
        items = "1 failed item is" if released == 1 else f"{released:,} failed items are"
        terminal.say(f"{name}: {items} now due for a retry. {_when_retried(task)}")
    else:
        terminal.say(f"{name}: no item is quarantined.")
    if left_out:
        items = "1 failed item" if left_out == 1 else f"{left_out:,} failed items"
        terminal.say(
            f"Only quarantined items were taken, which leaves out {items} with a retry already scheduled. To retry "
            f"one sooner, {commands.step('retry', name, 'KEY')}. To see the keys, {commands.step('status', name)}."
        )
    return Exit.FINE


def _when_retried(task: Task) -> str:
    if admission.is_off(task, jobs.read(task.name)):
        return "The task is paused or disabled, so it does not run by itself."
    if copies.current():
        return activity.held_on_copy()
    run = commands.step("run", "--due", task.name)
    return f"A visit to the site or a queue worker will start the run. To start it yourself, {run}."


def sync(terminal: Terminal, options: dict[str, Any]) -> Exit:
    clusters = operations.sync()
    terminal.data({"tasks": list(registry.tasks()), "clusters": clusters})
    if terminal.chatty:
        groups = ", ".join(clusters) or f"none, as {queues.get().label} is not set up"
        terminal.say(f"{len(registry.tasks())} tasks. Groups of queue workers that run them: {groups}.")
    return Exit.FINE


def adopt(terminal: Terminal, options: dict[str, Any]) -> Exit:
    adopted = operations.adopt()
    terminal.data({"changed": adopted})
    terminal.say("This is now the real site. Its tasks run by themselves." if adopted else "This site is not a copy.")
    return Exit.FINE


def _tell(terminal: Terminal, changed: dict[str, bool], yes: str, no: str) -> Exit:
    terminal.data([{"name": name, "changed": did} for name, did in changed.items()])
    for name, did in changed.items():
        terminal.say(f"{name}: {yes if did else no}")
    return Exit.FINE
