import os
import subprocess

import pytest
from django.contrib.auth.models import Group
from django.db import connection

from maintenance import Batch, Feed, run_now, task
from tests.compatibility.versions import RELEASES, ROOT

pytest.register_assert_rewrite("tests.compatibility.handovers")


@pytest.fixture
def released_code(request, tmp_path):
    """A folder that holds the package as it was released. The parameter picks the release."""
    commit, folder = RELEASES[getattr(request, "param", "0.1")], tmp_path / "released"
    try:
        archive = subprocess.run(["git", "archive", commit, "maintenance"], cwd=ROOT, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        # CI must not pass by leaving this out.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{commit} is missing. Clone the whole git history.")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def blank_database(database, tmp_path):
    """The settings of a database with no tables, on the same server as `database`."""
    settings = {key: connection.settings_dict[key] for key in ("ENGINE", "USER", "PASSWORD", "HOST", "PORT", "OPTIONS")}
    if database == "sqlite":
        yield {**settings, "NAME": str(tmp_path / "depot.sqlite3")}
        return
    with connection.cursor() as cursor:
        cursor.execute("CREATE DATABASE depot" + (" CHARACTER SET utf8mb4" if database == "mariadb" else ""))
    yield {**settings, "NAME": "depot"}
    with connection.cursor() as cursor:
        cursor.execute("DROP DATABASE depot" + (" WITH (FORCE)" if database == "postgresql" else ""))


@pytest.fixture
def tasks(database):
    """A function, a batch, and a feed that has run and has quarantined its item 2."""

    @task(name="surface.job", probability=0.5)
    def job():
        pass

    @task(name="surface.batch")
    class Groups(Batch):
        def items(self):
            return Group.objects.all()

        def process(self, group):
            pass

    @task(name="surface.feed")
    class Numbers(Feed):
        max_attempts = 1

        def fetch(self, after):
            return [] if after else [1, 2, 3]

        def key(self, number):
            return number

        def process(self, number):
            if number == 2:
                raise ValueError("broken")
            self.run.report(seen=1)

    run_now("surface.feed")
