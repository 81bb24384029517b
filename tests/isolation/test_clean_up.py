"""A run that must end gets a moment to clean up, and someone is told."""

import pytest

from maintenance.models import Run
from tests.site.shop.models import Item
from tests.support.isolated import declare, exists, notices, run
from tests.support.shortcuts import command, endings

HELPER = "trap 'touch $0; exit' TERM; sleep 100 & wait"


@pytest.mark.parametrize(
    ("kind", "waits"),
    [
        ("def", "pair[0].recv(1)"),
        ("async def", "await asyncio.sleep(100)"),
    ],
)
def test_at_its_timeout_a_function_and_its_processes_clean_up(site, kind, waits):
    declare(
        site,
        f"""
        import atexit, socket
        @task(name="job", isolate=True, timeout=2)
        {kind} job():
            began()
            pair = socket.socketpair()
            atexit.register(journal.write, "exit handler")
            subprocess.Popen(["sh", "-c", {HELPER!r}, {str(site.folder / "helper")!r}])
            try:
                {waits}
            finally:
                journal.write("finally")
        """,
    )
    assert run(site, "job")["reason"] == "timeout"
    assert site.journal.read("finally") and site.journal.read("exit handler") and (site.folder / "helper").exists()
    assert endings("job") == ["failed/timeout"]
    assert ["the timeout of 2 s" in each for each in notices()] == [True]


def test_a_run_that_swallows_the_interrupt_commits_nothing_and_is_told_once(site):
    declare(
        site,
        """
        @task(name="job", isolate=True, timeout=1, atomic=True)
        def job():
            try:
                time.sleep(100)
            except BaseException:
                Item.objects.create()
        """,
    )
    assert [run(site, "job")["reason"] for _ in range(2)] == ["timeout"] * 2
    assert endings("job") == ["failed/timeout"] * 2 and not Item.objects.exists()
    # On a loaded machine, one of the processes may be too slow to exit, which has a notice of its own.
    assert len(notices()) == len(set(notices())) > 0


def test_a_clean_up_that_hangs_is_killed_and_told_whatever_alert_after_is(site):
    declare(
        site,
        """
        @task(name="job", isolate=True, timeout=1, alert_after=5)
        def job():
            began()
            try:
                hold_the_gil(100)
            finally:
                time.sleep(100)
        """,
    )
    assert run(site, "job")["reason"] == "timeout" and "hold_the_gil" in Run.objects.get().traceback
    assert not exists(site.journal.read("began")[0]["pid"])
    assert ["before it could clean up" in each for each in notices()] == [True]


def test_a_run_that_is_unlocked_cleans_up_in_silence(site):
    declare(
        site,
        """
        @task(name="job", isolate=True, lease=2)
        def job():
            try:
                began()
                time.sleep(100)
            finally:
                journal.write("finally")
                os._exit(0)
        """,
    )
    parent = site.start("django", "maintenance", "run", "job")
    site.journal.wait("began")
    assert command("unlock", "job").code == 0
    assert parent.wait(30) == 1
    assert site.journal.read("finally") and not notices()
