"""What the pages show in a real browser: on a phone in dark mode, and on a laptop in light mode.

Each page leaves a screenshot of both in the test's temporary folder.
"""

import re
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db.models import F
from playwright.sync_api import expect, sync_playwright

from maintenance import run_now
from maintenance.models import Run, TaskState
from tests.admin.pages import OFFLINE, url
from tests.admin.test_bad_night import CUT_OFF, SCREENS
from tests.admin.test_runs_and_alerts import add_runs
from tests.support import servers
from tests.support.shortcuts import command, make_items, trigger

pytestmark = pytest.mark.slow

TASKS = """
    from django import forms
    from django.contrib.auth.models import Group
    from django.db.models import Q
    from maintenance import contrib

    def broken():
        raise ConnectionError("The supplier did not answer")

    task(name="shop.a_healthy_one", cron="0 3 1 1 *")(lambda: 1)
    task(name="shop.sync_prices", cron="0 3 1 1 *")(broken)
    task(name="shop.send_invoices", cron="0 3 1 1 *", alert_after=1)(broken)
    task(name="shop.by_chance", probability=0.05, cooldown=0)(lambda: 1)
    contrib.delete_older_than(Item, "created", "60h", where=Q(bad=True), name="shop.trim")

    @task(name="shop.per_tenant", for_each=Group.objects.all, cron="0 3 1 1 *")
    def per_tenant(run):
        return broken() if run.subject.name == "Zebra Books" else 1

    @task(name="shop.mend", cron="0 3 1 1 *")
    class Mend(Batch):
        "Mends each item."

        retry_delay = 3600

        def items(self):
            return Item.objects.all()

        def process(self, item):
            if item.bad:
                raise ValueError(f"item {item.pk} has no price")

    @task(name="shop.shared", workers=3, heavy=True, atomic=False)
    class Shared(Mend):
        def process(self, item):
            if journal.read("done") and journal.read("done")[-1]["pid"] == os.getpid():
                journal.write("waits")
                journal.wait("never", timeout=300)
            journal.write("done")

    class Move(forms.Form):
        team = forms.ModelChoiceField(Group.objects.all(), label="Move to team")
        note = forms.CharField(label="Reason")

    task(name="shop.move", form=Move)(lambda: 1)
"""


class Visitor:
    """Stays on a phone in dark mode, except to take a look at a page."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.rows = page.locator("#result_list tbody tr")

    def look(self, name):
        self.page.wait_for_load_state()
        for screen, scheme in (("laptop", "light"), ("phone", "dark")):
            self.page.set_viewport_size(SCREENS[screen])
            self.page.emulate_media(color_scheme=scheme)
            assert self.page.evaluate(CUT_OFF) == [], (name, screen)
            top = {"x": 0, "y": 0, "width": SCREENS[screen]["width"], "height": 1600}
            self.page.screenshot(path=self.folder / f"{name}-{screen}.png", full_page=True, clip=top)

    def open_filters(self):
        toggle = self.page.get_by_text("Filters").first
        expect(toggle).to_be_in_viewport()
        toggle.click()

    def follow(self, name):
        with self.page.expect_navigation():
            self.page.locator("#content").get_by_role("link", name=name).first.click()

    def search(self, text):
        self.page.locator("[name=q]").fill(text)
        with self.page.expect_navigation():
            self.page.locator("[name=q]").press("Enter")

    def sees(self, text):
        expect(self.page.locator("#content").get_by_text(text).locator("visible=true").first).to_be_visible()


@pytest.fixture
def browse(chromium, site, boss):
    """Django refuses queries while Playwright's event loop runs, so the block must make none."""
    site.tasks(TASKS)

    @contextmanager
    def visit(address, mode="off"):
        middleware = ["tests.admin.urls.strict_policy", *settings.MIDDLEWARE]
        site.settings = {"ROOT_URLCONF": "tests.admin.urls", "MIDDLEWARE": middleware, "MAINTENANCE": {"MODE": mode}}
        site.serve()
        origin = f"http://{servers.HOST}:{site.port}"
        expect.set_options(timeout=30_000)
        with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
            context = browser.new_context(base_url=origin, viewport=SCREENS["phone"], color_scheme="dark")
            context.add_cookies([{"name": "sessionid", "value": boss.cookies["sessionid"].value, "url": origin}])
            page = context.new_page()
            page.goto(address)
            yield Visitor(page, site.folder)

    return visit


def test_a_failure_is_on_top_even_if_it_is_the_first_or_its_task_is_paused(browse):
    for name in ("shop.a_healthy_one", "shop.sync_prices", "shop.send_invoices"):
        run_now(name)
    command("pause", "shop.send_invoices")
    with browse(url("taskstate_changelist")) as me:
        me.look("tasks")
        expect(me.rows.nth(0).locator(".mt-badge")).to_have_text(["Paused", "Failing"])
        expect(me.rows.nth(1).locator(".mt-bad")).to_have_text("Last run failed")
        expect(me.rows.nth(1).get_by_text("Failed", exact=True)).to_be_visible()
        me.open_filters()
        me.look("filters")
        me.follow("Any problem")
        expect(me.rows).to_have_count(2)
        me.follow("shop.sync_prices")
        expect(me.page.locator(".mt-status")).to_contain_text("The supplier did not answer")
        me.look("failed-once")
        me.page.goto(url("taskstate_change", "shop.send_invoices"))
        me.look("paused")


def test_a_task_that_runs_by_chance_shows_its_usual_gap(browse):
    for _ in range(4):
        trigger("shop.by_chance", won=True)
    TaskState.objects.filter(name="shop.by_chance").update(first_seen=F("first_seen") - 120)
    with browse(url("taskstate_change", "shop.by_chance"), mode="thread") as me:
        expect(me.page.locator(".mt-next")).to_contain_text(re.compile(r"5% of requests, lately about every \d+ s"))
        me.look("by-chance")


def test_a_run_with_failed_items_and_a_run_across_the_change_of_the_clocks(browse, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    make_items(20, bad=[3, 9, 15])
    ten_to_two = datetime(2025, 3, 30, 0, 50, tzinfo=UTC).timestamp()
    add_runs(task="shop.sync_prices", started=ten_to_two, duration=1800, status="failed", reason="timeout")
    run_now("shop.a_healthy_one"), run_now("shop.mend")
    with browse(url("run_changelist")) as me:
        me.look("runs")
        me.open_filters()
        me.follow("Failed, or had failed items")
        expect(me.rows.locator(".mt-badge")).to_have_text(["3 of 20 items failed", "Failed"])
        expect(me.page.locator(".mt-good")).to_have_count(0)
        me.rows.first.get_by_role("link").first.click()
        me.sees("See the items that are still failing")
        me.look("run")
        me.follow("shop.mend")
        me.look("items-failed")
        me.page.goto(url("run_changelist"))
        me.open_filters()
        me.page.get_by_label("From", exact=True).fill("2025-03-30T02:00")
        me.page.get_by_label("To", exact=True).fill("2025-03-30T02:30")
        me.look("period")
        me.page.get_by_role("button", name="Filter").click()
        expect(me.rows).to_have_count(1)
        expect(me.rows).to_contain_text("shop.sync_prices")
        for model in ("faileditem", "alert"):
            me.page.goto(url(f"{model}_changelist"))
            me.open_filters()
            expect(me.page.locator("#changelist-filter")).to_be_in_viewport()


def test_one_of_300_tenants_is_found_by_name_and_leads_to_its_own_page(browse):
    named = [*(f"Shop number {number}" for number in range(298)), "Müller & Söhne", "Zebra Books"]
    Group.objects.bulk_create(Group(name=name) for name in named)
    run_now("shop.per_tenant")
    with browse(url("taskstate_change", "shop.per_tenant")) as me:
        expect(me.rows.first).to_contain_text("Zebra Books")
        expect(me.rows.first.locator(".mt-bad")).to_have_text("Last run failed")
        me.look("tenants")
        me.search("müller")
        expect(me.rows).to_have_count(1)
        me.follow("Müller & Söhne")
        me.look("tenant")
        me.follow("Open Group")
        expect(me.page.get_by_label("Name:")).to_have_value("Müller & Söhne")


def test_a_form_job_shows_its_values_and_who_started_it(browse, boss):
    User.objects.update(username="ana")
    Group.objects.create(name="Équipe A")
    reason = f"ü 日本 {'and so on ' * 30}to the end"
    with browse(url("taskstate_start", "shop.move")) as me:
        me.page.get_by_label("Move to team").select_option(label="Équipe A")
        me.page.get_by_label("Reason").fill(reason)
        me.page.get_by_role("button", name="Start").click()
        expect(me.page.locator(".mt-values tr > *")).to_have_text(["Move to team", "Équipe A", "Reason", reason])
        me.sees("Started by ana")
        me.look("form-job")
        me.follow("shop.move")
        expect(me.rows).to_contain_text("Move to team: Équipe A; Reason: ü 日本")
        me.look("form-jobs")
    trigger("shop.move")
    assert Run.objects.get().started_by == "ana"


def test_each_worker_of_a_shared_pass_and_the_rule_of_a_purge(browse, site):
    make_items(400)
    command("sync")
    for count in (1, 2):
        site.fork(lambda: run_now("shop.shared"))
        site.journal.wait("waits", count)
    with browse(url("taskstate_change", "shop.shared")) as me:
        workers = me.page.locator(".mt-workers tbody tr")
        expect(workers.locator("th")).to_contain_text([f"process {each['pid']}" for each in site.journal.read("waits")])
        expect(workers.locator("td:nth-of-type(2)")).to_have_text(["1", "1"])
        expect(me.page.locator("#content")).not_to_contain_text("Never run")
        me.look("workers")
        me.page.goto(url("taskstate_change", "shop.trim"))
        me.sees("more than 60 hours ago. It only deletes rows where bad is true")
        me.look("purge")
