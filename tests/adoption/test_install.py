"""The first five minutes: install into a new environment, follow the README, and see a request run a task."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing, suppress
from http.client import HTTPConnection

import django
import pytest

from tests.adoption.manual import FreshSite, blocks, commands, run
from tests.support.processes import ROOT
from tests.support.servers import HOST, free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The checkout as it stands, committed or not, as a repository of its own."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "All of it"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, clone)  # from the source archive, as a release is
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_all_of_the_package_and_nothing_else(clone, wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == set(run("git", "ls-files", "maintenance", cwd=clone).stdout.splitlines())
    assert "maintenance/py.typed" in held


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_steps_end_with_a_request_running_a_task(request, clone, tmp_path, source):
    assert blocks("README.md", "sh")[0] == "pip install /path/to/django-random-cron\n"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    package = request.getfixturevalue("wheel") if source == "wheel" else f"git+{clone.as_uri()}"
    run(python, "-m", "pip", "install", "--no-compile", package, f"django=={django.__version__}")
    site = FreshSite(tmp_path / "site", python)
    site.follow("README.md")
    *steps, serve = commands("README.md")
    for step in steps:
        site.manage(*step)
    port = free_port()

    def get(path):
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=20)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    def has_run():
        assert {get("/") for _ in range(50)} == {200}
        return json.loads(site.manage("maintenance", "status", "shop.drop_old_sessions", "--json"))[0]["last_success"]

    command = [python, "manage.py", *serve, "--noreload", f"{HOST}:{port}"]
    with subprocess.Popen(command, cwd=site.folder, env=site.env, stderr=subprocess.DEVNULL) as server:
        try:
            assert wait_for(lambda: get("/static/maintenance/admin.css")) == 200
            wait_for(has_run)
        finally:
            server.terminate()

    site.add(
        "shop/maintenance_tasks.py",
        """
        from maintenance.contrib import run_command
        run_command("shell -c", "import os; print('isolated:', os.getenv('MAINTENANCE_ISOLATED'))")
        """,
    )
    site.manage("maintenance", "run", "command.shell")
    assert "isolated: 1" in site.manage("maintenance", "status", "command.shell")


def test_the_decorator_keeps_types_for_a_users_checker(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from maintenance import Batch, RunContext, task\n"
        "@task(probability=0.1)\n"
        "def count(run: RunContext) -> int: return 1\n"
        "@task\n"
        "class Rows(Batch): ...\n"
        "reveal_type(count)\n"
        "reveal_type(Rows())\n"
        "task(probability=[0.1])\n"
    )
    checker = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    said = subprocess.run([*checker, tmp_path / "mine.py"], cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(r"def \(run: maintenance\.[\w.]*RunContext\) -> ", said) and '"mine.Rows"' in said
    assert "mine.py:8: error" in said and "Found 1 error" in said
