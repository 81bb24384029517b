"""The released code and today's share one database, as they do during a rolling deploy and after a rollback."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.adoption.manual import blocks, commands
from tests.compatibility import handovers
from tests.compatibility.depot import kinds
from tests.compatibility.versions import ROOT, Process

STYLESHEET = "maintenance/admin.css"


@pytest.fixture
def versions(released_code, blank_database, tmp_path):
    """A process of each version, on tables that the released code has made."""
    with (
        Process(released_code, blank_database, tmp_path / "released.log") as released,
        Process(ROOT, blank_database, tmp_path / "today.log") as today,
    ):
        assert Path(released.location()).is_relative_to(released_code)
        assert Path(today.location()).is_relative_to(ROOT / "maintenance")
        released.migrate()
        released.fill()
        yield released, today


def follow_the_changelog(version):
    """Its steps in order. The first installs a version, which here is a choice of import path."""
    (steps,) = blocks("changelog.md", "sh")
    install, *others = steps.splitlines()
    assert install.startswith("pip install ") and len(others) == len(commands("changelog.md"))
    for arguments in commands("changelog.md"):
        version.manage(*arguments)
    version.restart()


@contextmanager
def handing_over(first, second, direction):
    """Begin every handover, and carry each on after the block. One that fails does not hide the others."""
    failures = []

    def advance(name, steps):
        try:
            next(steps, None)
        except AssertionError as failure:
            failure.add_note(f"In the {direction} of {name!r}")
            failures.append(failure)

    begun = {name: handover(first, second, direction) for name, handover in handovers.ALL.items()}
    for name, steps in begun.items():
        advance(name, steps)
    yield
    for name, steps in reversed(begun.items()):
        advance(name, steps)
    if failures:
        raise ExceptionGroup(f"Work was not carried on after the {direction}", failures)


@pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow), "mariadb"], indirect=True
)
def test_each_version_carries_on_what_the_other_stored(versions):
    released, today = versions
    with handing_over(released, today, "upgrade"):
        follow_the_changelog(today)
    with handing_over(today, released, "rollback"):
        follow_the_changelog(released)

    # The released code must also be able to add a task's rows to the new tables.
    for process in versions:
        process.declare_function("depot.newcomer")
        process.run("depot.newcomer")
    assert today.recorded("depot.newcomer") == ["first", "again"]


@pytest.mark.slow
def test_the_changelogs_steps_leave_no_migration_or_static_file_behind(versions, tmp_path):
    released, today = versions
    released.manage("collectstatic", "--no-input")
    collected = tmp_path / "collected" / STYLESHEET
    os.utime(collected, (0, 0))  # collectstatic goes by age, and this checkout is older than a new install would be
    follow_the_changelog(today)
    today.manage("migrate", "--check")
    assert collected.read_text() == (ROOT / "maintenance/static" / STYLESHEET).read_text()


def test_a_released_cursor_on_a_time_that_sqlite_wrote_is_carried_on(versions):
    released, today = versions
    names = [f"upgrade.pass.{kind}" for kind in kinds.FIRST_PAGE_ONLY]
    for name in names:
        assert released.run(name, stop_after=3) == "partial shutdown"
    follow_the_changelog(today)
    for name in names:
        today.run(name, stop_after=20)  # a cursor that does not advance would never end
    assert {name: sorted(today.recorded(name)) for name in names} == dict.fromkeys(names, handovers.EVERY_ROW)
