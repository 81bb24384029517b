"""Purges that release 0.2 ran go on without approval, and the brake still stops what their history does not explain."""

from typing import NamedTuple

import pytest

from tests.compatibility.versions import Process
from tests.support.marks import on_all_databases

pytestmark = pytest.mark.slow


class History(NamedTuple):
    passes: tuple[int, ...]
    largest: int  # The largest pass that the brake must know of after the upgrade.
    runs_kept: int = 100
    options: dict = {}


SLICED = {"max_items": 5}
# Pruning applies to every task, so those that keep the fewest runs come first.
HISTORIES = {
    "all_pruned": History((300, 15), 15, runs_kept=0),
    "only_the_first_pruned": History((300,), 0, runs_kept=0),
    "last_pass_half_pruned": History((5, 25), 25, runs_kept=2, options=SLICED),
    "first_pruned": History((300, 25, 1), 25, runs_kept=2),
    "first_half_pruned": History((100, 12, 1), 12, runs_kept=9, options=SLICED),
    "whole": History((300, 20, 3), 20),
    "sliced": History((40, 23, 3), 23, options=SLICED),
    "only_the_first": History((300,), 0),
    "jobs": History((300, 30), 30, options={"subjects": 3}),
}


def fill(site, count):
    site.junk(add=list(range(1, count + 1)), clear=True)


def run(site, name):
    """Run it once through the command, which brakes, and return the reasons."""
    return {row["reason"] for row in site.command("run", name)}


@pytest.mark.parametrize("released_code", ["0.2"], indirect=True)
@on_all_databases
def test_the_history_of_release_0_2_counts(released_code, blank_database, tmp_path):
    with Process(released_code, blank_database, tmp_path / "log", "0.2") as site:
        site.migrate()
        for name, history in HISTORIES.items():
            site.declare_purge(name, **history.options)
            for size in history.passes:
                fill(site, size)
                while run(site, name) == {"max_items"}:
                    pass
            site.prune(history.runs_kept)
        site.declare_purge("under_way", max_items=100)
        fill(site, 250)
        assert run(site, "under_way") == {"max_items"}

        site.upgrade()
        site.declare_purge("under_way")
        assert (run(site, "under_way"), site.junk()) == ({"drained"}, [])
        for name, history in HISTORIES.items():
            site.declare_purge(name, **history.options | {"max_items": None})
            usual = max(10 * history.largest, 100)
            fill(site, 2 * usual if "subjects" in history.options else usual + 1)
            assert "needs_approval" in run(site, name), name
            site.command("cancel", name)
            fill(site, usual)
            assert (run(site, name), site.junk()) == ({"drained"}, []), name
