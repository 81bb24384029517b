"""The verb `approve`, and the question that `run` asks about a pass that the brake holds."""

import math
from typing import Any

from maintenance import operations
from maintenance.jobs import approving
from maintenance.management.terminal import Exit, Terminal, chosen
from maintenance.rules import admission, brake, commands
from maintenance.rules.brake import HeldBy
from maintenance.rules.options import Task
from maintenance.rules.state import State

_HOLDS_SHOWN = 20


def approve(terminal: Terminal, options: dict[str, Any]) -> Exit:
    rows = []
    for task in chosen(options):
        approved = operations.approve(task)
        rows.append({"name": task.name, "changed": bool(approved), "approved": [state.name for state in approved]})
        for line in _in_words(approved):
            terminal.say(line)
        if not approved:
            terminal.say(f"{task.name}: nothing waits for approval")
        elif all(admission.is_off(task, state) for state in approved):
            terminal.say(f"{task.name}: approved, but it is paused or disabled, so it does not run by itself")
        else:
            run = commands.step("run", "--due", task.name)
            terminal.say(f"{task.name}: approved. It goes ahead with its next run. To start that now, {run}.")
    terminal.data(rows)
    return Exit.FINE


def ask(terminal: Terminal, task: Task, held: list[str]) -> list[State]:
    """Show the passes of these names that wait, and on a terminal ask about them. Return those that are approved."""
    waiting = [state for state in operations.waiting_for_approval(task) if state.name in held]
    for line in _in_words(waiting):
        terminal.warn(line)
    # Only `approve` lifts the site's own Expect(at_most), so that nobody passes it by habit.
    can_ask = [state for state in waiting if state.brake.hold and state.brake.hold.by is not HeldBy.AT_MOST]
    if can_ask and terminal.confirm("Go ahead?"):
        approving.approve_these(task, can_ask)
        return can_ask
    say_how_to_go_on(terminal, task, waiting, yes_approves=can_ask == waiting)
    return []


def say_how_to_go_on(terminal: Terminal, task: Task, waiting: list[State], *, yes_approves: bool = False) -> None:
    if waiting:
        cancel = f"To drop the rest of its work, {commands.step('cancel', task.name)}."
        other_way = "Or repeat this command with --yes." if yes_approves else cancel
        terminal.warn(f"{task.name} waits for approval. To give it, {commands.step('approve', task.name)}. {other_way}")


def _in_words(waiting: list[State]) -> list[str]:
    """Describe the passes that the brake holds, with the largest first."""
    holds = [(state.name, state.brake.hold) for state in waiting if state.brake.hold]
    holds.sort(key=lambda each: -(math.inf if each[1].items is None else each[1].items))
    lines = [f"{name}: {' '.join(brake.explained(hold))}" for name, hold in holds[:_HOLDS_SHOWN]]
    if rest := holds[_HOLDS_SHOWN:]:
        lines.append(f"{len(rest):,} smaller jobs have {sum(hold.items or 0 for _, hold in rest):,} items in all.")
    return lines
