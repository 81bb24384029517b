"""The demo forum takes names and replies as people type them."""

import csv
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from html import escape
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import skip_or_fail
from tests.support import servers
from tests.support.processes import ROOT

CSRF = "a" * 32
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def forum(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("forum"), f"{servers.HOST}:{servers.free_port()}"
    # No task runs by itself, so none holds its lock when a test asks for it.
    (folder / "quiet.py").write_text("from project.settings import *\nMAINTENANCE = {'MODE': 'off'}\n")
    env = {**os.environ, "DEMO_DIR": str(folder), "DATABASE_URL": "", "REDIS_URL": "", "PYTHONPATH": str(folder)}
    env["DJANGO_SETTINGS_MODULE"] = "quiet"
    command, url = [sys.executable, ROOT / "manage.py"], f"http://{address}/topics/1/"

    def manage(*arguments):
        subprocess.run([*command, *arguments], env=env, check=True)

    def query(sql, *values):
        with closing(sqlite3.connect(folder / "forum.sqlite3")) as connection, connection:
            return connection.execute(sql, values).fetchall()

    def fetch(form=None):
        request = Request(url, form and urlencode(form).encode(), {"Cookie": f"csrftoken={CSRF}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read().decode()

    def reply(name, body):
        return fetch({"name": name, "body": body, "csrfmiddlewaretoken": CSRF})

    def is_up():
        with suppress(OSError):
            return fetch()

    manage("migrate", "-v0")
    query("INSERT INTO forum_topic (title) VALUES ('Old radios')")
    with subprocess.Popen([*command, "runserver", "--noreload", address], env=env) as server:
        try:
            servers.wait_for(is_up, 60)
            yield SimpleNamespace(folder=folder, url=url, manage=manage, query=query, reply=reply)
        finally:
            server.terminate()


def authors(forum, body):
    joined = "SELECT name FROM forum_post JOIN forum_member ON author_id = forum_member.id WHERE body = ?"
    return [name for (name,) in forum.query(joined, body)]


@pytest.mark.parametrize("name", ["Ana María", "O'Brien", "J. R. Smith-Jones", "李小龍", "محمد علي", "<b>Bo</b>"])
def test_a_name_is_shown_as_it_was_typed(forum, name):
    assert f"<h2>{escape(name)} " in forum.reply(name, f"From {name}")
    assert authors(forum, f"From {name}") == [name]


def test_names_that_look_the_same_are_one_member(forum):
    spellings = ["Ana María", "  Ana   María ", "Ana\xa0María", "Ana Mari\u0301a", "\ufeffAna María\u200b"]
    for name in spellings:
        forum.reply(name, "It is me again")
    assert authors(forum, "It is me again") == ["Ana María"] * len(spellings)


@pytest.mark.parametrize(
    ("name", "reason"), [(" \u200b ", "is required"), ("n" * 51, "at most 50 characters"), ("a\0b", "Null characters")]
)
def test_a_name_that_cannot_be_kept_is_refused_with_the_reason(forum, name, reason):
    assert reason in forum.reply(name, "Refused")
    assert authors(forum, "Refused") == []


@pytest.fixture
def browser():
    try:
        chromium = servers.program("chromium")
    except servers.Missing as missing:
        skip_or_fail(missing)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        yield browser


@pytest.mark.slow
def test_a_long_url_or_name_wraps(forum, browser):
    url = "https://example.com/" + "a1b2c3" * 50
    forum.reply("W" * 50, url)
    for width in (320, 1280):
        page = browser.new_page(viewport={"width": width, "height": 700})
        page.goto(forum.url)
        assert url in page.inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_an_attachment_can_be_downloaded_until_its_post_is_purged(forum, browser):
    page, folder = browser.new_page(), forum.folder / "media" / "attachments"

    def attach(name, content):
        page.goto(forum.url)
        page.get_by_label("Name").fill("Ana"), page.get_by_label("Body").fill(name)
        page.get_by_label("Attachment").set_input_files({"name": name, "mimeType": "text/html", "buffer": content})
        page.get_by_role("button", name="Reply").click()

    attach("huge.html", b"x" * 1_000_001)
    expect(page.get_by_text("at most 1 MB")).to_be_visible()
    for name in ("offer.html", "mañana.html"):
        attach(name, b"<p>Hello")
        with page.expect_download() as started:
            page.get_by_role("link", name=name).click()
        assert started.value.path().read_bytes() == b"<p>Hello"

    forum.query("UPDATE forum_post SET spam = 1, created = '2020-01-01' WHERE body = 'offer.html'")
    forum.manage("maintenance", "run", "forum.purge_spam")
    assert [file.name for file in folder.iterdir()] == ["mañana.html"]


def test_the_export_keeps_a_formula_as_text(forum):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\uff1d1+1", "\u200b=1+1"]
    plain = ["1+1=2", 'She said "no", twice\r\nand left', "Mañana"]
    for body in formulas + plain:
        forum.reply("=A1", body)
    forum.manage("maintenance", "run", "forum.export_posts")
    with (forum.folder / "posts.csv").open(encoding="utf-8-sig", newline="") as file:
        exported = [body for _, name, body in csv.reader(file) if name == "'=A1"]
    assert sorted(exported) == sorted([f"'{body}" for body in formulas] + plain)


def test_the_recount_counts_replies(forum):
    for _ in range(3):
        forum.reply("Counted", "Once more")
    forum.manage("maintenance", "run", "forum.recount_posts")
    assert forum.query("SELECT post_count FROM forum_member WHERE name = 'Counted'") == [(3,)]
