"""`maintenance run --dry-run`, which says what would run and changes nothing."""

from dataclasses import replace

from maintenance import text
from maintenance.batch.preview import Preview, preview, why_not_possible
from maintenance.jobs import names
from maintenance.management.terminal import Exit, Terminal
from maintenance.rules import admission
from maintenance.rules.admission import RunMode, Wait
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import parameters
from maintenance.store import jobs

_SECONDS = 10.0  # How long each job is counted for, before an estimate has to do.
_COUNTS = ("deletes", "updates", "files", "blocked", "blocked_by", "share", "samples", "one_transaction")
_OBSTACLES: dict[Wait | None, str] = {Wait.DISABLED: "disabled", Wait.PAUSED: "paused", Wait.RUNNING: "already running"}


def dry_run(
    terminal: Terminal,
    asked: list[tuple[Task, RunMode]],
    params: parameters.CommandLine | None,
    held: set[str],
    *,
    yes: bool = False,
) -> Exit:
    """Print one line for each job, and store no job. `held` names the tasks that wait because the site is a copy."""
    rows = []
    for task, mode in asked:
        if task.name in held:
            rows.append(_print_row(terminal, task, "this site is a copy", Preview(), ""))
            continue
        try:
            found = _jobs(task, mode, params)
        except names.CannotList as error:
            rows.append(_print_row(terminal, task, "", Preview(), str(error)))
            continue
        rows += [_print_row(terminal, job, *_predict(job, state, mode, yes=yes)) for job, state in found]
    if not rows:
        terminal.say(
            "Nothing is due." if all(mode is RunMode.IF_DUE for _, mode in asked) else "There is no job to run."
        )
    terminal.data(rows)
    return Exit.FAILED if any(row["error"] for row in rows) else Exit.FINE


def _jobs(task: Task, mode: RunMode, params: parameters.CommandLine | None) -> list[tuple[Task, State]]:
    if mode.forced or not task.has_jobs or (task.for_each and names.opens_round(task)):
        return names.would_run(task, params)
    stored = ((task.as_job(state.id), state) for state in jobs.read_jobs(task.name))
    found = names.would_run(task) if task.for_each else stored
    return [(job, state) for job, state in found if admission.decide(job, state).starts]


def _predict(task: Task, state: State, mode: RunMode, *, yes: bool) -> tuple[str, Preview, str]:
    """Return why the job would be skipped, its preview, and the error with which it would fail."""
    if state.left_at:
        return "its task no longer lists this job", Preview(), ""
    obstacle = _OBSTACLES.get(admission.decide(task, state, mode).wait, "")
    try:
        if task.form and not task.is_batch:  # A batch's preview reads the parameters itself.
            parameters.read(task, state)
        found = preview(task, state, _SECONDS)
        return obstacle, replace(found, held="") if yes else found, ""
    except Exception as error:
        return obstacle, Preview(), text.describe(error)


def _print_row(terminal: Terminal, task: Task, obstacle: str, found: Preview, error: str) -> dict[str, object]:
    count = found.items
    items = "" if count is None else f", with {'about ' * found.estimate}{count:,} item{'s' * (count != 1)}"
    terminal.say(f"{task.name}: {_verdict(obstacle, found, error)}{items}")
    said = found.sentences(samples=True)
    if impossible := why_not_possible(task):
        said = [impossible]
    elif found.items is None and found.estimate and not found.deletions:
        said = ["Its items could not be counted in time.", *said]
    plan = ["Query plan:", *(f"  {line}" for line in found.plan.splitlines())] if found.plan else []
    for line in filter(None, [*said, found.warning, *plan]):
        terminal.say(f"    {line}")
    return {
        "name": task.name,
        "would_run": not (obstacle or found.held),
        "needs_approval": bool(found.held),
        "items": found.items,
        "estimate": found.estimate,
        **{key: found.deletions and getattr(found.deletions, key) for key in _COUNTS},
        "preview": " ".join(said),
        "plan": found.plan,
        "warning": found.warning,
        "error": error or found.refusal,
    }


def _verdict(obstacle: str, found: Preview, error: str) -> str:
    if obstacle:
        return f"would be skipped ({obstacle})"
    if error or found.refusal:
        return f"would fail. {error}" if error else "would fail"
    return "would wait for approval" if found.held else "would run"
