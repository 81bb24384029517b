"""Functions that isolate themselves, under real gunicorn."""

import signal

import pytest

from maintenance.models import Control, Run
from tests.support import tables
from tests.support.clock import later
from tests.support.isolated import alive, declare, kill, notices, places, run
from tests.support.marks import on_postgresql, on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import endings, watch

pytestmark = pytest.mark.slow
OFTEN = "name='job', probability=1, cooldown=0.1, budget=0.1"


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ("", "def job(): where(); burn(0.2)"),
        ("", "async def job(): where(); burn(0.2)"),
        ("", "def job(): where(); cache.get('missing'); burn(0.2); return 0"),
        ("lock=False", "def job(): where(); burn(0.2)"),
        ("atomic=True, isolate='auto'", "def job(): where(); burn(0.2)"),
        ("for_each=lambda: ['a', 'b', 'c']", "def job(): where(); burn(0.2)"),
    ],
)
def test_a_function_that_burns_cpu_moves_after_one_run(site, options, body):
    declare(site, f"@task({OFTEN}, {options})\n{body}")
    site.serve()
    assert places(site, 3) == ["web", "own", "own"]
    (notice,) = notices()
    assert "more than 100 ms of CPU time" in notice and "isolate=False" in notice


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ("isolate=False", "def job(): where(); burn(0.2)"),
        ("", "def job(): where(); time.sleep(0.2)"),
        ("", "def job(run): where(); [(burn(0.02), run.check_in()) for _ in range(10)]"),
        ("", "def job(): where(); burn(1.3); cache.set('total', 1)"),
        ("", "def job(): where(); burn(0.2); cache.delete_many(['total'])"),
        ("", "def job(): where(); burn(0.2); cache.get('preloaded')"),
        ("", "async def job(): where(); burn(0.2); await cache.aset('total', 1)"),
    ],
)
def test_other_functions_stay_in_the_web_process(site, options, body):
    declare(site, f"cache.set('preloaded', 1)\n@task({OFTEN}, {options})\n{body}")
    site.serve()
    assert (places(site, 3), notices()) == (["web"] * 3, [])


def test_in_inline_mode_it_stays(site):
    site.settings["MAINTENANCE"] = {"MODE": "inline"}
    declare(site, f"task({OFTEN})(lambda: where() or burn(0.2))")
    site.serve()
    assert (places(site, 3), notices()) == (["web"] * 3, [])


def test_it_moves_back_for_good_if_it_uses_the_local_cache_only_later(site):
    declare(
        site,
        f"""
        @task({OFTEN})
        def job():
            where()
            burn(0.2)
            if len(journal.read("ran")) == 2:
                cache.set("total", 1)
        """,
    )
    site.serve()
    assert places(site, 5) == ["web", "own", "web", "web", "web"]
    assert len(notices()) == 2 and "local-memory cache" in notices()[1]


@pytest.mark.parametrize("in_new_process", ["raise ImportError('no such module')", "os._exit(3)", "declared = False"])
def test_it_moves_back_without_a_failure_if_its_process_cannot_start(site, in_new_process):
    declare(
        site,
        f"""
        declared = True
        if "MAINTENANCE_ISOLATED" in os.environ:
            journal.write("loading")
            {in_new_process}
        if declared:
            task({OFTEN})(lambda: where() or burn(0.2))
        """,
    )
    site.serve()
    assert places(site, 4) == ["web"] * 4
    # A request may start a second process between the end of the first and the record of its failure.
    assert len(site.journal.read("loading")) in (1, 2)
    assert tables.state("job").failures == 0
    assert len(notices()) == 2 and "could not be started" in notices()[1]


@on_two_databases
def test_the_cpu_of_a_run_that_is_then_killed_is_remembered(site):
    declare(
        site,
        f"""
        @task({OFTEN}, lease=2, atomic=True)
        def job():
            where()
            if "MAINTENANCE_ISOLATED" not in os.environ:
                burn(2.5)
                os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    site.serve()
    site.get()
    (first,) = site.journal.wait("ran")
    wait_for(lambda: not alive(first["pid"]))
    assert places(site, 2) == ["web", "own"]
    assert len(notices()) == 1 and "CPU" in notices()[0]


@on_two_databases
@pytest.mark.parametrize(
    ("body", "ending"),
    [
        ("def job(): where(); until('go')", "failed/abandoned"),
        ("async def job():\n where()\n while not journal.read('go'): await asyncio.sleep(0.02)", "failed/abandoned"),
        (
            "def job(run):\n where()\n while not journal.read('go'): time.sleep(0.1); run.check_in()",
            "partial/shutdown",
        ),
    ],
    ids=["plain", "async", "checks in"],
)
def test_a_long_function_finishes_although_workers_are_recycled(site, redis, body, ending):
    """The lease and the cooldown are longer than the test, so it waits for neither."""
    declare(site, f"@task(name='job', lease=600, cooldown=600)\n{body}")
    site.serve(options=["--preload", "--max-requests", "20"])
    site.get("/nudge/job/")
    assert places(site, 3) == ["web", "web", "own"]
    site.journal.write("go")
    wait_for(lambda: len(endings("job")) == 3)
    assert endings("job") == [ending, ending, "succeeded/finished"]
    assert len(notices()) == 1 and "twice in a row" in notices()[0]
    # Each cut-off run has lived through at least one sleep, and the history says so.
    assert all(each.duration >= 0.02 for each in Run.objects.filter(task="job").exclude(status="succeeded"))


@on_postgresql
def test_a_run_that_is_killed_early_in_its_lease_is_not_shown_as_instant(site):
    declare(site, "task(name='job', lease=600)(lambda: where() or until('go'))")
    site.serve()
    site.get("/nudge/job/")
    places(site, 1)
    wait_for(lambda: Control.objects.get(name="job").beat_until)
    kill(site.journal.read("ran")[0]["pid"])
    later(700)
    watch()
    assert Run.objects.get(task="job").duration > 0.5


def test_workers_that_are_killed_count_too(site):
    declare(site, "task(name='job', lease=1)(lambda: where() or until('go'))")
    site.serve()
    site.get("/nudge/job/")
    for count in (1, 2):
        places(site, count)
        kill(worker := site.journal.read("ran")[-1]["pid"])
        wait_for(lambda: not alive(worker))
    assert places(site, 3) == ["web", "web", "own"]
    assert tables.state("job").backoff_until == 0


def test_a_function_does_not_go_on_once_its_exiting_worker_has_freed_the_lock(site):
    declare(
        site,
        """
        import atexit

        @atexit.register
        def slow_exit():
            journal.write("exiting")
            time.sleep(0.5)

        @task(name="job", probability=1)
        def job():
            while True:
                journal.write("step")
                time.sleep(0.01)
        """,
    )
    server = site.serve()
    site.visit_until(lambda: site.journal.read("step"))
    server.send_signal(signal.SIGTERM)
    server.wait(30)
    events = [each["event"] for each in site.journal.read()]
    assert "step" not in events[events.index("exiting") :]
    assert endings("job") == ["failed/abandoned"] and tables.state("job").lease_until is None


def test_a_thread_that_the_site_starts_while_it_loads_works_in_an_isolated_run(site):
    declare(
        site,
        """
        import queue, threading

        outbox = queue.Queue()
        threading.Thread(target=lambda: journal.write("sent", outbox.get()), daemon=True).start()

        @task(name="job", isolate=True, timeout=3)
        def job():
            began()
            outbox.put("mail")
            until("sent")
            hold_the_gil(100)
        """,
    )
    assert run(site, "job")["reason"] == "timeout"
    assert site.journal.values("sent") == ["mail"]
    assert "hold_the_gil" in Run.objects.get(task="job").traceback
    assert not alive(site.journal.read("began")[0]["pid"])
