"""A release writes a database and stops. Today's code then migrates that database and carries the work on."""

import pytest

from tests.compatibility.handovers import alerts, batches, history, jobs, triggers
from tests.compatibility.versions import RELEASES, Process
from tests.support.marks import on_all_databases

pytestmark = pytest.mark.slow

on_each_release = pytest.mark.parametrize(
    ("release", "released_code"), [(release, release) for release in RELEASES], ids=RELEASES, indirect=["released_code"]
)


def hand_over(site, handovers):
    """Begin the handovers in order, upgrade, and carry them on in reverse order. One failure hides no other."""
    failures = {}

    def advance(name, steps, when):
        try:
            next(steps, None)
        except Exception as failure:
            failure.add_note(f"In the handover {name!r}, {when} the upgrade")
            failures[name] = failure

    site.migrate()
    site.fill()
    begun = {name: handover(site) for name, handover in handovers.items()}
    for name, steps in begun.items():
        advance(name, steps, "before")
    site.upgrade()
    for name, steps in reversed(begun.items()):
        advance(name, steps, "after")
    if failures:
        raise ExceptionGroup(f"These were not carried on: {', '.join(failures)}", list(failures.values()))


@on_each_release
@on_all_databases
def test_all_that_a_release_stored_is_carried_on(release, released_code, blank_database, tmp_path):
    newer = {} if release == "0.1" else batches.SINCE_0_2 | jobs.SINCE_0_2
    with Process(released_code, blank_database, tmp_path / "log", release) as site:
        hand_over(site, batches.SINCE_0_1 | newer | triggers.SINCE_0_1 | alerts.SINCE_0_1 | history.SINCE_0_1)


@pytest.mark.parametrize("released_code", ["0.2"], indirect=True)
@on_all_databases
def test_times_are_carried_on_without_time_zone_support(released_code, blank_database, tmp_path):
    with_times = ("pass: by_moment", "pass: database_time", "failed items: datetime", "killed run")
    handovers = {name: batches.SINCE_0_1[name] for name in with_times}
    handovers["a form's passes"] = jobs.open_passes_of_a_form
    with Process(released_code, blank_database, tmp_path / "log", "0.2", USE_TZ=False) as site:
        hand_over(site, handovers | triggers.SINCE_0_1 | alerts.SINCE_0_1 | history.SINCE_0_1)


@pytest.mark.parametrize("released_code", ["0.2"], indirect=True)
def test_one_migrate_upgrades_the_package_and_passes_a_finished_backfill(released_code, blank_database, tmp_path):
    """Django migrates "gate" before "maintenance", so RequireFinished meets the tables as the release left them."""
    with Process(released_code, blank_database, tmp_path / "log", "0.2") as site:
        site.migrate()
        site.fill()
        assert site.run("upgrade.backfill.finished") == "succeeded drained"
        site.upgrade(MORE_APPS=["gate"])
        assert site.status("upgrade.backfill.finished")["health"] == "done"
