"""Tasks with for_each, a form or once=True, which came with release 0.2."""

from tests.compatibility.depot.kinds import AWKWARD
from tests.compatibility.handovers.alerts import WATCHDOG, heard
from tests.compatibility.handovers.batches import EVERY_ROW
from tests.compatibility.handovers.triggers import YEAR

ORDER = {"amount": "1.5", "due": "2030-07-01 12:30", "row": "2"}
ORDER_AS_SEEN = "1.5 at 2030-07-01 12:30 for row 2"


def handled(site, name, subject):
    return [value for each, value in site.recorded(name) if each == subject]


def job_names(site, name):
    return sorted(job["name"] for job in site.status(name)["jobs"])


def open_passes_under_any_name(site):
    name = "upgrade.jobs.named"
    # The last two always get a hashed name. Some of the others look like a worker's name, or differ only in case.
    subjects = [7, "Zoë", "ZOË", "a/b", "#0", "#", "long " * 50, AWKWARD]
    site.record(f"subjects {name}", subjects)
    for done, subject in enumerate(subjects, 1):
        assert site.run(name, stop_after=done, job={"subject": subject}) == "partial shutdown"
    before = job_names(site, name)
    assert len(before) == len(subjects) and sum("~" in job for job in before) >= 2
    yield
    assert job_names(site, name) == before
    for job in before:
        assert site.run(job, stop_after=1) == "partial shutdown"
    site.run(name)
    assert [handled(site, name, subject) for subject in subjects] == [EVERY_ROW] * len(subjects)
    assert job_names(site, name) == before


def subjects_that_are_rows(site):
    name = "upgrade.jobs.of_rows"
    assert site.run(f"{name}/1", stop_after=5) == "partial shutdown"
    yield
    site.command("run", "--due", name, hours=1)
    assert handled(site, name, 1) == EVERY_ROW


def jobs_that_left(site):
    name, later = "upgrade.jobs.leaving", 100 * 24

    def totals():
        metrics = site.metrics()
        return metrics[f'task_processed_total{{task="{name}"}}'], site.status(name)["processed"]

    site.record(f"subjects {name}", ["stays", "left", "expired"])
    site.run(name)
    site.record(f"subjects {name}", ["stays", "left"])
    site.run(name)
    site.run(name, stop_after=5, job={"subject": "left"}, hours=later)
    site.record(f"subjects {name}", ["stays"])
    site.run(name, hours=later)
    assert job_names(site, name) == [f"{name}/left", f"{name}/stays"]
    assert totals() == (len(site.recorded(name)),) * 2
    yield
    site.command("run", "--due", name, hours=later + 1)
    site.run(name, hours=later + 1)
    assert handled(site, name, "left") == EVERY_ROW * 2 + EVERY_ROW[:5]
    site.record(f"subjects {name}", ["stays", "left"])
    site.run(name, hours=later + 2)
    assert handled(site, name, "left") == EVERY_ROW * 3
    assert totals() == (len(site.recorded(name)),) * 2


def quarantined_item_of_a_job(site):
    name = "upgrade.jobs.quarantined"
    site.record(f"subjects {name}", ["well", "unwell"])
    site.run(name, job={"subject": "well"})
    site.run(name, job={"subject": "unwell"}, failing=[4])
    site.run(WATCHDOG)
    assert heard(site, name) == ["quarantined"]
    yield
    status = site.status(name)
    assert status["health"] == "quarantined"
    assert [(job["name"], job["health"]) for job in status["jobs"]] == [
        (f"{name}/unwell", "quarantined"),
        (f"{name}/well", "ok"),
    ]
    site.run(WATCHDOG)
    assert heard(site, name) == ["quarantined"]
    site.command("retry", name)
    site.command("run", "--due", name, hours=1)
    assert sorted(handled(site, name, "unwell")) == handled(site, name, "well") == EVERY_ROW
    site.run(WATCHDOG)
    assert heard(site, name) == ["quarantined", "recovered"]


def pause_of_one_job(site):
    name = "upgrade.jobs.own_pause"
    site.command("pause", f"{name}/a")
    site.command("run", "--due", name, hours=YEAR)
    assert site.recorded(name) == [["b", "first"]]
    yield
    assert site.status(f"{name}/a")["health"] == "paused"
    site.command("run", "--due", name, hours=YEAR)
    assert site.recorded(name) == [["b", "first"]]
    site.command("resume", f"{name}/a", hours=YEAR)
    site.command("run", "--due", name, hours=YEAR)
    assert site.recorded(name) == [["b", "first"], ["a", "first"]]  # the paused job was still owed the slot


def pause_of_a_task_with_jobs(site):
    """Release 0.2 stored the task's pause in each job as well. Resuming the task must still resume them all."""
    name = "upgrade.jobs.task_pause"
    site.run(name)
    site.command("pause", name)
    yield
    assert site.status(name)["health"] == "paused"
    site.command("run", "--due", name, hours=YEAR)
    site.command("run", "--due", f"{name}/a", hours=YEAR)
    assert len(site.recorded(name)) == 2
    site.command("resume", name)
    site.command("run", "--due", name, hours=YEAR)
    assert handled(site, name, "a") == handled(site, name, "b") == ["first", "again"]


def open_passes_of_a_form(site):
    name, note = "upgrade.form.batch", "é" * 200
    in_german = {**ORDER, "amount": "1,5", "due": "01.07.2030 12:30", "note": note}
    assert site.run(name, stop_after=5, job={"params": ORDER}) == "partial shutdown"
    assert site.run(name, stop_after=3, job={"params": in_german}, language="de") == "partial shutdown"
    before = job_names(site, name)
    yield
    assert site.run(name, job={"params": ORDER}) == "succeeded drained"  # equal values are the same job
    assert job_names(site, name) == before
    site.command("run", "--due", name, hours=1)
    assert handled(site, name, ORDER_AS_SEEN) == handled(site, name, f"{ORDER_AS_SEEN} {note}") == EVERY_ROW


def requested_job_of_a_form(site):
    name = "upgrade.form.function"
    site.run(name, job={"params": {**ORDER, "note": "finished"}})
    site.command("run", name, "--queue", *(f"--param={key}={value}" for key, value in ORDER.items()))
    assert len(site.recorded(name)) == 1
    yield
    for hours in (1, 2):
        site.command("run", "--due", name, hours=hours)
        assert site.recorded(name) == [[f"{ORDER_AS_SEEN} finished", "first"], [ORDER_AS_SEEN, "first"]]


def finished_backfills(site):
    names = [f"upgrade.backfill.{name}" for name in ("finished", "function", "all_jobs")]
    gone = "upgrade.backfill.code_is_gone"
    site.declare_rows(gone, once=True)
    site.command("run", "--due", *names, gone)
    before = [site.recorded(name) for name in names]
    assert [len(work) for work in before] == [12, 1, 2]
    yield
    assert [site.passes_gate(name) for name in (*names, gone)] == [True] * 4
    assert [site.status(name)["health"] for name in names] == ["done"] * 3
    site.command("run", "--due", *names, hours=1)
    assert [site.recorded(name) for name in names] == before


def unfinished_backfills(site):
    names = [f"upgrade.backfill.{name}" for name in ("half_done", "failed_item", "one_job")]
    half_done, failed_item, one_job = names
    site.run(half_done, stop_after=5)
    site.run(failed_item, failing=[4])
    site.command("pause", f"{one_job}/b")
    site.command("run", "--due", one_job)
    yield
    assert [site.passes_gate(name) for name in names] == [False] * 3
    site.command("retry", failed_item)
    site.command("resume", f"{one_job}/b")
    site.command("run", "--due", *names, hours=1)
    assert site.recorded(half_done) == sorted(site.recorded(failed_item)) == EVERY_ROW
    assert site.recorded(one_job) == [["a", "first"], ["b", "first"]]
    assert [site.passes_gate(name) for name in names] == [True] * 3


SINCE_0_2 = {
    "jobs' names": open_passes_under_any_name,
    "rows as subjects": subjects_that_are_rows,
    "jobs that left": jobs_that_left,
    "a job's quarantined item": quarantined_item_of_a_job,
    "a job's pause": pause_of_one_job,
    "a task's pause": pause_of_a_task_with_jobs,
    "a form's passes": open_passes_of_a_form,
    "a form's request": requested_job_of_a_form,
    "finished backfills": finished_backfills,
    "unfinished backfills": unfinished_backfills,
}
