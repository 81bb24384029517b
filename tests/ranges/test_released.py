"""The released code, beside today's, leaves a split pass alone."""

from tests.compatibility.conftest import blank_database, released_code  # noqa: F401
from tests.compatibility.versions import ROOT, Process


def test_it_neither_runs_nor_unlocks_nor_reaps_a_split_pass(released_code, blank_database, tmp_path):  # noqa: F811
    with (
        Process(released_code, blank_database, tmp_path / "released.log") as released,
        Process(ROOT, blank_database, tmp_path / "today.log") as today,
    ):
        today.migrate()
        today.fill()
        released.declare_rows("shared")
        today.declare_rows("shared", workers=3)
        assert released.run("shared", stop_after=2) == "partial shutdown"
        assert today.run("shared", stop_after=3) == "partial shutdown"
        assert released.run("shared") == "skipped locked"
        assert released.command("unlock", "shared") == [{"name": "shared", "changed": False}]
        assert released.run("shared", hours=24 * 365) == "skipped locked"
        assert released.command("status", "shared")[0]["running"]
        assert len(today.recorded("shared")) == 5
        assert today.run("shared") == "succeeded drained"
        handled = today.recorded("shared")
        assert len(handled) == len(set(handled)) > 5
        assert released.run("shared") == "succeeded drained"
        assert today.recorded("shared") == handled * 2
