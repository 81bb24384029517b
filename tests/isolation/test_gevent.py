"""Under `gunicorn -k gevent`, a task that never waits must not stop requests or lose its lease."""

import pytest

from tests.support import tables
from tests.support.clock import now
from tests.support.isolated import declare, notices, places
from tests.support.marks import on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import endings, make_items

pytestmark = pytest.mark.slow
with_and_without_preload = pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])

FUNCTION = "def job(): where(); burn_until('go')"
BATCH = """class Job(Batch):
    def items(self): return Item.objects.all()
    def process(self, item): where(); burn_until('go')
"""


def is_served_for_longer_than_the_lease(site):
    began = tables.state("job").lease_until
    site.visit_until(lambda: now() > began + 1)


@with_and_without_preload
@pytest.mark.parametrize(
    ("database", "options", "body", "place"),
    [
        ("sqlite", "", FUNCTION, "own"),
        ("postgresql", "", f"async {FUNCTION}", "own"),
        ("postgresql", "", BATCH, "own"),
        ("postgresql", "workers=2", BATCH, "own"),
        ("postgresql", "isolate=False", FUNCTION, "web"),
    ],
    indirect=["database"],
    ids=["function", "async", "batch", "workers", "not isolated"],
)
def test_requests_are_served_from_the_first_run_and_the_lease_is_kept(site, preload, options, body, place):
    make_items(1)
    declare(site, f"@task(name='job', lease=2, budget=60, {options})\n{body}")
    site.serve(options=["-k", "gevent", *preload])
    site.get("/nudge/job/")
    assert places(site, 1) == [place]
    is_served_for_longer_than_the_lease(site)
    assert site.get("/nudge/job/") == "nudged"
    assert site.manage("maintenance", "run", "job").returncode == 75 and len(site.journal.read("ran")) == 1
    site.journal.write("go")
    assert wait_for(lambda: endings("job"))[0].startswith("succeeded")
    assert notices() == [] and "Traceback" not in site.log


@on_two_databases
@pytest.mark.parametrize("use", ["cache.set('total', 1)", "cache.get('total')"])
def test_a_task_that_uses_the_local_cache_moves_to_the_web_process(site, use):
    declare(site, f"@task(name='job', probability=1, cooldown=0.1)\ndef job(): where(); {use}")
    site.serve(options=["-k", "gevent"])
    assert places(site, 3) == ["own", "web", "web"]
    assert len(notices()) == 1


def test_an_async_function_in_the_web_process_fails_no_request(site):
    declare(
        site,
        """
        @task(name="job", isolate=False)
        async def job():
            where()
            while not journal.read("go"):
                await asyncio.sleep(0.02)
        """,
    )
    site.serve(options=["-k", "gevent"])
    site.get("/nudge/job/")
    assert places(site, 1) == ["web"]
    assert site.get("/write/") == "saved"
    site.journal.write("go")
    assert wait_for(lambda: endings("job")) == ["succeeded/finished"]


def test_every_job_gets_its_turn_whatever_the_cooldown(site):
    declare(site, "task(name='job', for_each=lambda: list('abcdef'), cooldown=600)(lambda: where())")
    site.serve(options=["-k", "gevent"])
    site.get("/nudge/job/")
    assert places(site, 6) == ["own"] * 6
