"""Isolated runs, asked for by the command and by run_now()."""

import os
import signal

import pytest

from maintenance import run_now
from maintenance.models import Run
from tests.support import tables
from tests.support.batches import done
from tests.support.isolated import alive, declare, exists, kill, run
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import command, endings, make_items, status

slow = pytest.mark.slow

WAITS = """
    @task(name="job", isolate=True, lease=2)
    def job():
        began()
        journal.write("helper", subprocess.Popen(["sleep", "100"]).pid)
        until("go")
"""


def test_run_now_gives_the_result_of_a_child_at_low_priority(site):
    declare(
        site,
        """
        @task(name="job", isolate=True)
        def job(run):
            began()
            signal.signal(signal.SIGALRM, signal.SIG_IGN)  # only a main thread may
            subprocess.run(["echo", "a real stream"], stdout=sys.stdout, check=True)
            run.report(failed=1)
            return 7
        """,
    )
    script = "import os, maintenance; print(os.getpid(), maintenance.run_now('job') == maintenance.Result('succeeded', 'finished', 7, 1))"  # noqa: E501
    said = site.manage("shell", "-v0", "-c", script).stdout.splitlines()
    (child,) = site.journal.read("began")
    assert said[0] == "a real stream" and said[1].endswith("True")
    assert Run.objects.get().pid == child["pid"] != int(said[1].split()[0])
    assert child["value"]["nice"] > os.nice(0)


def test_under_a_test_runner_the_run_stays_in_the_process(site):
    declare(site, "task(name='job', isolate=True)(lambda: journal.write('ran'))")
    assert run_now("job").status == "succeeded"
    assert site.journal.read("ran")[0]["pid"] == os.getpid()


def test_a_run_that_hangs_in_c_is_killed_with_all_that_it_started(site, redis):
    declare(
        site,
        """
        @task(name="job", isolate=True, timeout=3)
        def job():
            began()
            journal.write("helper", subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
            daemon = subprocess.Popen("setsid sleep 100 & echo $!", shell=True, stdout=subprocess.PIPE)
            journal.write("helper", int(daemon.stdout.readline()))
            hold_the_gil(100)
            journal.write("went on")
        """,
    )
    assert run(site, "job")["reason"] == "timeout"
    assert not any(map(exists, [site.journal.read("began")[0]["pid"], *site.journal.values("helper")]))
    assert len(site.journal.values("helper")) == 2 and not site.journal.read("went on")
    assert endings("job") == ["failed/timeout"] and "hold_the_gil" in Run.objects.get().traceback
    assert (tables.state("job").lease_until, tables.state("job").hung) == (None, False)
    assert not redis.connect().keys("*maintenance:lock:job")


@slow
def test_the_timeout_holds_when_the_parent_is_gone(site):
    declare(site, "task(name='job', isolate=True, timeout=2)(lambda: (began(), hold_the_gil(100)))")
    parent = site.start("django", "maintenance", "run", "job")
    (child,) = site.journal.wait("began")
    parent.kill()
    wait_for(lambda: endings("job") == ["failed/timeout"])
    assert not exists(child["pid"])


@slow
def test_a_check_in_restarts_the_timeout(site):
    declare(
        site,
        """
        @task(name="job", isolate=True, timeout=2)
        def job(run):
            for _ in range(35):
                time.sleep(0.1)
                run.check_in()
        """,
    )
    assert run(site, "job")["status"] == "succeeded"


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=slow)], indirect=True)
def test_the_lease_holds_through_one_long_call_in_c(site):
    declare(site, "task(name='job', isolate=True, lease=1.5)(lambda: (began(), hold_the_gil(4), journal.write('out')))")
    parent = site.start("django", "maintenance", "run", "job")
    site.journal.wait("began")
    while True:
        running = status("job")["running"]
        if site.journal.read("out"):
            break
        assert running
    assert (parent.wait(30), endings("job")) == (0, ["succeeded/finished"])


@pytest.mark.parametrize(
    ("death", "lock", "ending", "told"),
    [
        ("ctypes.string_at(0)", True, "abandoned", "SIGSEGV"),
        pytest.param("ctypes.string_at(0)", False, "abandoned", "SIGSEGV", marks=slow),
        pytest.param("os.kill(os.getpid(), signal.SIGKILL)", True, "abandoned", "memory runs out", marks=slow),
        pytest.param("os._exit(0)", True, "abandoned", "exited with 0", marks=slow),
        ("resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)); bytes(2**32)", True, "exception", "MemoryError"),
    ],
)
def test_a_death_is_recorded_at_once(site, death, lock, ending, told):
    declare(
        site,
        f"""
        import resource
        @task(name="job", isolate=True, lease=600, lock={lock})
        def job():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            {death}
        """,
    )
    result = run(site, "job")
    assert result["reason"] == ending and told in result["error"]
    assert endings("job") == [f"failed/{ending}"] and tables.state("job").lease_until is None
    assert told != "SIGSEGV" or "in job" in Run.objects.get().traceback


@slow
def test_an_item_that_hangs_costs_its_batch_one_timeout_and_is_told(site):
    make_items(4)
    declare(
        site,
        """
        @task(name="job", isolate=True, timeout=3)
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def process(self, item):
                Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
                if item.pk == 2:
                    hold_the_gil(100)
        """,
    )
    assert [run(site, "job")["reason"] for _ in range(2)] == ["timeout", "drained"]
    assert (done(), status("job")["health"]) == ({1: 1, 2: 0, 3: 1, 4: 1}, "stuck")


@slow
@on_postgresql
def test_a_batch_goes_on_after_an_item_has_crashed_its_process(site):
    make_items(20)
    declare(
        site,
        """
        @task(name="job", isolate=True)
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def process(self, item):
                Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
                if item.pk == 8 and not journal.read("crashed"):
                    journal.write("crashed")
                    os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    results = [run(site, "job") for _ in range(2)]
    assert [(each["reason"], each["processed"]) for each in results] == [("abandoned", 7), ("drained", 13)]
    assert set(done().values()) == {1}


@pytest.mark.parametrize(
    ("start", "which"),
    [
        (["maintenance", "run", "job"], signal.SIGTERM),
        pytest.param(["maintenance", "run", "job"], signal.SIGINT, marks=slow),
        pytest.param(["shell", "-c", "import maintenance; maintenance.run_now('job')"], signal.SIGTERM, marks=slow),
    ],
)
def test_an_interrupt_stops_the_child(site, start, which):
    declare(site, WAITS + "    signal.signal(signal.SIGINT, signal.default_int_handler)\n" * (which == signal.SIGINT))
    parent = site.start("django", *start)
    (helper,) = site.journal.wait("helper")
    parent.send_signal(which)
    assert parent.wait(30) != 0
    assert endings("job") == ["partial/shutdown"]
    assert not exists(helper["pid"]) and not exists(helper["value"])


@slow
def test_a_child_that_cannot_hear_an_interrupt_is_killed(site):
    declare(
        site,
        """
        @task(name="job", isolate=True)
        def job():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            began()
            hold_the_gil(100)
        """,
    )
    parent = site.start("django", "maintenance", "run", "job")
    (child,) = site.journal.wait("began")
    parent.terminate()
    parent.wait(30)
    assert endings("job") == ["partial/shutdown"] and not exists(child["pid"])


@slow
@pytest.mark.parametrize("how", ["unlock", "kill the supervisor"])
def test_a_run_does_not_go_on_without_its_lock(site, how):
    declare(site, WAITS)
    parent = site.start("django", "maintenance", "run", "job")
    (helper,) = site.journal.wait("helper")
    if how == "unlock":
        assert command("unlock", "job").code == 0
    else:
        kill(site.journal.values("began")[0]["supervisor"])
    wait_for(lambda: not alive(helper["pid"]) and not alive(helper["value"]))
    assert parent.wait(30) == 1


@slow
def test_only_four_run_at_once_and_a_person_waits_their_turn(site):
    declare(
        site,
        """
        for number in range(5):
            task(name=f"job{number}", isolate=True)(lambda: (began(), until("go")))
        """,
    )
    parents = [site.start("django", "maintenance", "run", f"job{number}") for number in range(4)]
    site.journal.wait("began", 4, timeout=60)
    script = """
import maintenance, signal, subprocess, sys
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("started one"))
signal.signal(signal.SIGALRM, lambda *_: sys.exit("still waiting"))
signal.alarm(1)
maintenance.run_now("job4")
"""
    waited = site.manage("shell", "-v0", "-c", script)
    assert (waited.stdout, waited.stderr.strip()) == ("", "still waiting")
    parents.append(site.start("django", "maintenance", "run", "job4"))
    site.journal.write("go")
    assert [parent.wait(60) for parent in parents] == [0] * 5


def test_no_child_is_started_for_a_run_that_would_be_refused(site):
    declare(site, "journal.write('loaded'); task(name='job', isolate=True)(began)")
    command("pause", "job")
    site.manage("maintenance", "run", "--all")
    assert len(site.journal.read("loaded")) == 2  # here, and in the command


def test_a_child_that_cannot_load_the_site_is_a_failed_run(site):
    declare(
        site,
        """
        if "MAINTENANCE_ISOLATED" in os.environ:
            import half_deployed
        task(name="job", isolate=True)(began)
        """,
    )
    assert "No module named 'half_deployed'" in run(site, "job")["error"]
    assert endings("job") == ["failed/exception"]


@slow
def test_a_child_never_runs_on_another_database_than_its_parents(site):
    declare(site, "task(name='job', isolate=True)(began)")
    script = """
import os, maintenance
os.environ["TEST_SITE"] = "{}"
print(maintenance.run_now("job").error)
"""
    assert "another database" in site.manage("shell", "-c", script).stdout
    assert not site.journal.read("began")
