"""What an operator does in the admin, in a real browser against a real server.

Each page must fit a laptop and a phone. To keep screenshots of them, set SCREENSHOTS to a folder.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from playwright.sync_api import expect, sync_playwright

from maintenance import run_now
from maintenance.models import Control, FailedItem, Run, TaskState
from maintenance.store import jobs
from tests.admin.pages import OFFLINE, url
from tests.admin.test_bad_night import CUT_OFF, SCREENS
from tests.admin.test_dismiss import fail
from tests.site.shop.models import Item
from tests.support import servers, tables
from tests.support.shortcuts import command, make_items, watch
from tests.watch.conftest import serving

TASKS = """
    from django import forms

    @task(name="shop.purge")
    class OldItems(Purge):
        def items(self):
            return Item.objects.filter(pk__in=[9, 10])

    task(name="shop.backfill", once=True)(lambda: 1)
    task(name="shop.tenants", for_each=lambda: ["north", "south"])(lambda: 1)
    task(name="shop.export", throttle=lambda: "The replica is 40 s behind.")(lambda: 1)

    @task(name="shop.mend")
    class Mend(Batch):
        max_attempts = 1

        def items(self):
            return Item.objects.all()

        def process(self, item):
            if item.bad:
                raise ValueError(f"item {item.pk} has no price")

    @task(name="shop.news")
    class News(Feed):
        def fetch(self, after):
            return [] if after else [{"id": 1, "title": "Зимняя распродажа", "tags": ["скидки", "январь"]}]

        def key(self, item):
            return item["id"]

        def process(self, item):
            raise KeyError("author")

    class Choose(forms.Form):
        item = forms.ModelChoiceField(Item.objects.all())

    task(name="shop.reprint", form=Choose)(lambda: 1)
"""
TASK_LIST, ITEM_LIST = "/admin/maintenance/taskstate/", "/admin/maintenance/faileditem/"


def outside(action):
    """Django refuses queries on the thread in which Playwright's event loop runs."""
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(action).result()
        finally:
            thread.submit(connections.close_all)


def has_runs(name, count):
    servers.wait_for(lambda: outside(Run.objects.filter(task=name).count) == count)


class Operator:
    def __init__(self, page):
        self.page, self.misfits = page, {}

    def open(self, name):
        self.page.goto(url("taskstate_change", name))

    def press(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name).first.click()

    def follow(self, name):
        with self.page.expect_navigation():
            self.page.locator("#content").get_by_role("link", name=name, exact=True).first.click()

    def sees(self, *texts):
        for text in texts:
            expect(self.page.locator("main")).to_contain_text(text)

    def act_on(self, verb, *names):
        for name in names:
            self.page.locator(f"[name=_selected_action][value='{name}']").check()
        self.page.locator("select[name=action]").select_option(verb)
        with self.page.expect_navigation():
            self.page.locator("button[name=index]").click()

    def look(self, name):
        """It ends at phone width, where all the buttons are pressed."""
        for screen, scheme in (("laptop", "light"), ("phone", "dark")):
            self.page.set_viewport_size(SCREENS[screen])
            self.page.emulate_media(color_scheme=scheme)
            if found := self.page.evaluate(CUT_OFF):
                self.misfits[name, screen] = set(found)
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=f"{folder}/{name}-{screen}.png", animations="disabled")


def an_undelivered_alert_leads_to_all_three_items(me):
    me.page.goto(url("alert_changelist"))
    me.look("alerts")
    rows = me.page.locator("#result_list tbody tr")
    for badge in rows.locator(".field-outcome_badge .mt-badge").all():
        expect(badge).to_be_visible(), expect(badge).to_have_text("Not delivered")
    expect(rows.locator(".mt-good")).to_have_count(0)
    rows.filter(has_text="3 items").locator("th a").click()
    me.sees("may not have been told", *(f"item {key} has no price" for key in (1, 2, 3)))
    me.look("alert")
    me.follow("List of quarantined items (3)")
    expect(rows).to_have_count(3)
    me.follow("2")
    me.look("item-quarantined")


def a_russian_feed_item_is_readable(me):
    me.page.goto(ITEM_LIST)
    me.look("items")
    me.page.locator("#searchbar").fill("РАСПРОДАЖА")
    me.press("Search")
    expect(me.page.locator("#result_list tbody tr")).to_have_count(1)
    me.sees("Зимняя распродажа")
    me.follow("1")
    me.sees('"январь"')
    me.look("item-of-a-feed")
    me.press("Dismiss")
    me.sees("lost for good")
    me.look("dismiss")


def select_all_retries_only_what_was_listed(me):
    outside(lambda: fail(range(261)))
    me.page.goto(f"{ITEM_LIST}?task=shop.feed")
    me.page.locator("#action-toggle").check()
    me.page.get_by_role("button", name="Select all 261").click()
    outside(lambda: fail(range(261, 300)))
    me.act_on("retry")
    me.sees("261 items will be retried", "39 items are left out")
    me.look("retried")
    assert outside(FailedItem.objects.filter(task="shop.feed", retry_at=None).count) == 39


def run_now_asks_first(me):
    risky = {"shop.purge": "would delete 2 rows", "shop.backfill": "every row again", "shop.tenants/north": "paused it"}
    for name, warning in risky.items():
        me.open(name)
        me.press("Run now")
        me.sees(warning)
        me.look(f"run-{name.replace('/', '-')}")
        me.follow("No, take me back")
    me.page.goto(TASK_LIST)
    me.act_on("run", "shop.purge", "shop.backfill", "shop.tenants", "shop.news")
    me.sees("would delete 2 rows", "every row again", "1 of its jobs is paused")
    me.look("run-many")
    assert not outside(lambda: any(jobs.read(name).forced for name in risky))
    me.press("Yes, all 4")
    me.sees("starts in the background")
    me.look("run-many-done")
    has_runs("shop.purge", 1), has_runs("shop.backfill", 2)
    assert outside(lambda: Run.objects.get(task="shop.purge").started_by) == "user-0"


def a_throttled_task_waits_or_is_run_anyway(me):
    me.open("shop.export")
    me.press("Run now")
    me.sees("The replica is 40 s behind.")
    me.look("throttled")
    me.press("Run when the throttle allows")
    me.sees("it waits for the throttle")
    me.look("throttled-waits")
    me.press("Run anyway")
    me.look("anyway")
    me.press("Yes, run it anyway")
    servers.wait_for(lambda: me.page.reload() and outside(Run.objects.filter(task="shop.export").exists))


def a_form_job_whose_row_is_gone_is_cancelled(me):
    me.open("shop.reprint/item=8")
    me.sees("no longer valid")
    me.look("form-job")
    me.press("Cancel")
    me.look("cancel")
    me.press("Yes, cancel it")
    me.sees("It was cancelled")
    expect(me.page.locator(".mt-status .mt-bad")).to_have_count(0)


def removed_tasks_are_forgotten_together(me):
    me.open("shop.old")
    expect(me.page.locator(".mt-facts div", has_text="Runs in all").locator("dd")).to_have_text("12")
    me.page.goto(f"{TASK_LIST}?health=removed")
    me.act_on("forget", "shop.old", "shop.older")
    me.sees("Forget 2 tasks?", "3 jobs")
    me.look("forget")
    me.press("Yes, forget them")
    me.sees("were forgotten")
    assert not outside(TaskState.objects.filter(task__startswith="shop.old").exists)


def pausing_everything_warns_that_alerts_stop(me):
    me.open("maintenance.watchdog")
    me.press("Pause")
    me.sees("Alerts will stop")
    me.look("pause-watchdog")
    me.page.goto(TASK_LIST)
    me.page.locator("#action-toggle").check()
    me.act_on("pause")
    me.sees("Alerts will stop")
    me.look("pause-all")
    assert not outside(Control.objects.filter(parent=None, paused=True).exists)
    me.press("Yes, all")
    me.page.goto(url("alert_changelist"))
    me.sees("No alerts are sent")
    me.look("alerts-paused")


STEPS = (
    an_undelivered_alert_leads_to_all_three_items,
    a_russian_feed_item_is_readable,
    select_all_retries_only_what_was_listed,
    run_now_asks_first,
    a_throttled_task_waits_or_is_run_anyway,
    a_form_job_whose_row_is_gone_is_cancelled,
    removed_tasks_are_forgotten_together,
    pausing_everything_warns_that_alerts_stop,
)


def set_the_scene(boss):
    make_items(30, bad=[1, 2, 3])
    for name in ("backfill", "tenants", "export", "mend", "news"):
        run_now(f"shop.{name}")
    command("pause", "shop.tenants/north")
    boss.post(url("taskstate_start", "shop.reprint"), {"item": 8})
    Item.objects.filter(pk=8).delete()
    run_now("shop.reprint/item=8")
    tables.create_state("shop.old"), tables.create_state("shop.older"), tables.add_jobs("shop.old", "abc", runs=4)
    tables.add_alert("shop.tenants", "recovered", "It is working again.")
    watch()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_each_action_says_what_will_happen_and_what_did(chromium, site, boss, settings):
    expect.set_options(timeout=30_000)
    with serving(servers.HOST) as receiver:
        receiver.replies = [500] * 1000
        settings.MAINTENANCE = options = {"WEBHOOK_URL": receiver.url}
        site.tasks(TASKS)
        set_the_scene(boss)
        site.settings = {
            "ROOT_URLCONF": "tests.admin.urls",
            "MIDDLEWARE": ["tests.admin.urls.strict_policy", *settings.MIDDLEWARE],
            "MAINTENANCE": options | {"MODE": "thread"},
        }
        site.serve()
        origin, errors = f"http://{servers.HOST}:{site.port}", []
        with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
            context = browser.new_context(base_url=origin, viewport=SCREENS["phone"])
            context.add_cookies([{"name": "sessionid", "value": boss.cookies["sessionid"].value, "url": origin}])
            me = Operator(context.new_page())
            me.page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            for step in STEPS:
                step(me)
    assert (errors, me.misfits) == ([], {})
