"""The first ten minutes: install into a new environment, and follow the README and the tutorial."""

import re
import shutil
import subprocess
import sys
import zipfile
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import django
import pytest
from django.utils.html import strip_tags

from tests.adoption.manual import INSTALL, PAGES, RUNSERVER, FreshSite, Reader, run
from tests.adoption.terminal import PASSWORD
from tests.support.processes import ROOT
from tests.support.servers import HOST, wait_for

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


@pytest.fixture(scope="module")
def python(request, clone, tmp_path_factory):
    """The Python of a new environment, which has the package from its wheel or from a git URL."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    package = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{clone.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-compile", package, f"django=={django.__version__}")
    return folder / "bin/python"


class Browser:
    """Keeps cookies and follows redirects."""

    def __init__(self, port):
        self.address = f"http://{HOST}:{port}"
        self.opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def open(self, path, **form):
        """The page, or None while the server is not listening yet."""
        try:
            with self.opener.open(self.address + path, urlencode(form).encode() or None, timeout=20) as response:
                return response.read().decode()
        except URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError):
                raise

    def click(self, page, text):
        return self.open(
            re.search(rf'<a [^>]*?href="([^"]+)"[^>]*>{re.escape(text)}</a>', page.replace("<wbr>", ""))[1]
        )


@pytest.mark.parametrize("python", ["wheel"], indirect=True)
def test_the_first_request_runs_the_readmes_task(python, tmp_path):
    site = FreshSite(tmp_path / "site", python)
    assert [*site.read("README.md")][:3] == [INSTALL, "python manage.py migrate", RUNSERVER]
    with site.serving() as (port, log):
        wait_for(lambda: Browser(port).open("/static/maintenance/admin.css"))  # A static file starts no task.
        assert Browser(port).open("/")
        wait_for(lambda: "Deleted 0 expired sessions." in log.read_text())
    assert "`Deleted 0 expired sessions.`" in PAGES["README.md"]

    site.add(
        "shop/maintenance_tasks.py",
        """
        from maintenance.contrib import run_command
        run_command("shell -c", "import os; print('isolated:', os.getenv('MAINTENANCE_ISOLATED'))")
        """,
    )
    site.manage("maintenance", "run", "command.shell")
    assert "isolated: 1" in site.manage("maintenance", "status", "command.shell")


@pytest.mark.parametrize("python", ["wheel", "git"], indirect=True)
def test_the_tutorial_ends_with_its_purge_in_the_admin(python, tmp_path):
    reader = Reader(tmp_path / "site", python)
    first, *_, last = reader.read("tutorial.md")
    assert (first, last) == (INSTALL, RUNSERVER)
    with reader.serving() as (port, _):
        browser = Browser(port)
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', wait_for(lambda: browser.open("/admin/")))[1]
        home = browser.open(
            "/admin/login/?next=/admin/", username="admin", password=PASSWORD, csrfmiddlewaretoken=token
        )

        def shows_the_purge_done():
            text = " ".join(strip_tags(browser.click(browser.click(home, "Tasks"), "shop.delete_old_pageview")).split())
            return "Is it well? OK" in text and "Items done7,620" in text

        wait_for(shows_the_purge_done, timeout=60)
    assert "**OK**, and **Items done** is 7,620" in " ".join(PAGES["tutorial.md"].split())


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
