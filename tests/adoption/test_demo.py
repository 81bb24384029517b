"""The forum that `make demo` serves."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.admin.pages import OFFLINE
from tests.conftest import skip_or_fail
from tests.support import servers
from tests.support.processes import ROOT
from tests.support.servers import HOST, free_port, wait_for


def approve_in_a_browser(address, password, previews):
    """Sign in on a phone, and approve each of these purges once its page shows the given preview."""
    try:
        chromium = servers.program("chromium")
    except servers.Missing as missing:
        skip_or_fail(missing)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.goto(f"{address}admin/")
        page.get_by_label("Username").fill("admin"), page.locator("#id_password").fill(password)
        page.get_by_role("button", name="Log in").click()
        for name, preview in previews.items():
            page.goto(f"{address}admin/maintenance/taskstate/?health=needs_approval")
            page.get_by_role("link", name=name).click()
            expect(page.locator(".mt-status .mt-badge")).to_have_text("Needs approval")
            expect(page.locator(".mt-preview")).to_contain_text(preview)
            assert page.evaluate("document.documentElement.scrollWidth") == 375
            page.get_by_role("button", name="Approve").click()
            expect(page.get_by_text("It was approved.")).to_be_visible()


@pytest.mark.slow
def test_its_own_visitors_and_cluster_maintain_it_and_it_stops_cleanly(tmp_path):
    env = {**os.environ, "DEMO_DIR": str(tmp_path), "PORT": str(free_port()), "DATABASE_URL": "", "REDIS_URL": ""}
    env["DJANGO_SETTINGS_MODULE"] = "project.settings"
    manage, log = [sys.executable, ROOT / "manage.py"], tmp_path / "log"

    previews = {
        "forum.delete_old_poll": "1,740 forum.Vote, 87 forum.Poll",
        "files.delete_orphans_attachments": "It would delete 3 files",
    }

    def polls_and_orphans():
        with closing(sqlite3.connect(tmp_path / "forum.sqlite3", timeout=30)) as connection:
            (polls,) = connection.execute("SELECT COUNT(*) FROM forum_poll").fetchone()
        return polls, len(list(tmp_path.glob("media/attachments/forgotten-*")))

    def in_a_shell(line):
        """As in another terminal, into which the demo's Shell line has been pasted."""
        setup = re.search("Shell: +(.*)", log.read_text())[1]
        bare = {"PATH": os.defpath}
        return subprocess.run(["sh", "-c", f"{setup}\n{line} 2>&1"], env=bare, stdout=subprocess.PIPE, text=True)

    def maintained():
        said = subprocess.run([*manage, "maintenance", "status", "--json"], env=env, capture_output=True, check=True)
        tasks = {each["name"]: each for each in json.loads(said.stdout)}
        jobs = len(list(tmp_path.glob("topic-*.json"))) == 5 and tasks["forum.trim_old_posts"]["processed"]
        held = all(tasks[name]["health"] == "needs_approval" for name in previews)
        return (
            held and jobs and tasks["forum.recount_posts"]["processed"] and tasks["forum.export_posts"]["last_success"]
        )

    with log.open("w") as output, subprocess.Popen([*manage, "demo"], env=env, stdout=output, stderr=output) as demo:
        try:
            wait_for(lambda: "Ctrl-C stops it all" in log.read_text(), 60)
            address = re.search(rf"Forum: +(http://{HOST}:\d+/)", log.read_text())[1]
            said = in_a_shell("python manage.py maintenance status")
            assert said.returncode == 0 and "qcluster" not in said.stdout, said.stdout
            wait_for(maintained, 150)
            said = in_a_shell("python manage.py maintenance test-alert")
            advice = re.search("To switch it on, run `(.*?)`", said.stdout)[1]
            assert in_a_shell(f"{advice} && python manage.py maintenance test-alert").returncode == 0
            assert b"/topics/1/" in build_opener(ProxyHandler({})).open(address).read()
            assert polls_and_orphans() == (100, 3)
            approve_in_a_browser(address, re.search(r"Login: +admin / (\S+)", log.read_text())[1], previews)
            wait_for(lambda: polls_and_orphans() == (13, 0), 60)
        finally:
            demo.terminate()
    assert demo.returncode == 0 and "Traceback" not in log.read_text()
    assert set(re.findall(r"(\S+) failed \(", log.read_text())) <= {"forum.import_messages"}  # bad on purpose
    with closing(sqlite3.connect(tmp_path / "forum.sqlite3")) as connection:
        # The next start would record a run that still held its lock as a failure.
        assert not connection.execute("SELECT name FROM maintenance_taskstate WHERE lease_until IS NOT NULL").fetchall()
        failed = connection.execute("SELECT task FROM maintenance_run WHERE status = 'failed'").fetchall()
        assert set(failed) <= {("forum.import_messages",)}
    with pytest.raises(OSError, match="refused"):
        build_opener(ProxyHandler({})).open(address)
