"""An operator's morning on a site with 60 long-named tasks and 1,000 tenants, on a laptop and then on a phone.

One browser and one server serve it all. Each page leaves a light and a dark screenshot in the test's temporary folder.
"""

import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from maintenance import run_now
from maintenance.models import Control, FailedItem, Run, TaskState
from maintenance.testing import run_task
from tests.admin.pages import OFFLINE, url
from tests.support import servers, tables
from tests.support.shortcuts import make_items, watch
from tests.watch.conftest import serving

LONG = "reconcile_outstanding_subscription_invoices"
TASKS = f"""
    from django import forms

    def work():
        return 1

    def broken():
        raise ValueError("No answer from https://billing.example.com/" + "long" * 40)

    for number in range(54):
        app = ("billing", "warehouse", "newsletter")[number % 3]
        task(name=f"{{app}}.{LONG}_{{number}}", alert_after=1, cron="0 3 1 1 *")(broken if number == 7 else work)

    @task(name="tenants.{LONG}", for_each=lambda: [f"eu/tenant {{n}} & co" for n in range(1000)], alert_after=1)
    def per_tenant(run):
        return 1 // (run.subject != "eu/tenant 777 & co")

    class Slow(Batch):
        max_attempts = 1

        def items(self):
            return Item.objects.all()

        def process(self, item):
            if item.bad:
                raise ValueError("this item is broken " + "x" * 200)

    for screen in ("laptop", "phone"):
        task(name=f"shop.{LONG}_pass_{{screen}}", cooldown=3600)(Slow)

    @task(name="shop.{LONG}_split", workers=3, heavy=True, atomic=False)
    class Split(Slow):
        def process(self, item):
            journal.write("joined")
            journal.wait("never", timeout=900)

    class Reprice(forms.Form):
        percent = forms.IntegerField(max_value=50, help_text="Of the list price.")

    @task(name="shop.{LONG}_reprice", form=Reprice)
    def reprice(run):
        journal.write("repriced", run.params["percent"])
"""
SCREENS = {"laptop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 700}}
# Whatever reaches past the window, or is cut off by a box that scrolls sideways.
CUT_OFF = """() => [...document.querySelectorAll("html, main, #content *")].filter(each =>
    each.checkVisibility() && !each.matches("input, select, .visually-hidden") && each.clientWidth
    && (each.getBoundingClientRect().right > innerWidth + 1 || each.scrollWidth > each.clientWidth + 1)
).map(each => `${each.tagName}#${each.id}.${each.getAttribute("class")}`)"""


class Operator:
    def __init__(self, page, screen, folder):
        self.page, self.screen, self.folder = page, screen, folder
        self.misfits = {}

    def look(self, name):
        self.page.wait_for_load_state()
        if found := self.page.evaluate(CUT_OFF):
            self.misfits[name] = set(found)
        if self.screen == "laptop":
            expect(self.page.locator("#nav-sidebar")).to_be_visible()
        top = {"x": 0, "y": 0, "width": SCREENS[self.screen]["width"], "height": 1500}
        for scheme in ("dark", "light"):
            self.page.emulate_media(color_scheme=scheme)
            self.page.screenshot(path=self.folder / f"{self.screen}-{name}-{scheme}.png", full_page=True, clip=top)

    def press(self, name):
        self.page.get_by_role("button", name=name).first.click()

    def follow(self, name, exact=True):
        self.page.locator("#content").get_by_role("link", name=name, exact=exact).first.click()

    def open_filters(self):
        if self.screen == "phone":
            self.page.locator(".mt-filter-toggle summary").click()

    def filter_by(self, name):
        self.open_filters()
        with self.page.expect_navigation():
            self.follow(name)

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def search(self, text):
        self.page.locator("[name=q]:visible").fill(text)
        with self.page.expect_navigation():
            self.page.locator("[name=q]:visible").press("Enter")

    def rows(self):
        return self.page.locator("#result_list tbody tr")


def find_and_pause_many(me):
    me.page.goto(url("taskstate_changelist"))
    expect(me.rows().first).to_contain_text("Failing")
    me.look("tasks")
    me.filter_by("Any problem")
    expect(me.rows()).to_have_count(4)
    me.page.goto(url("taskstate_changelist"))
    me.filter_by("warehouse")
    me.search("invoices_1")
    expect(me.rows()).to_have_count(5)
    for verb, said in (("resume", "not paused"), ("pause", "was paused"), ("resume", "was resumed")):
        me.page.wait_for_load_state()
        me.page.locator("#action-toggle").check()
        me.page.locator("select[name=action]").select_option(verb)
        me.page.locator("button[name=index]").click()
        me.sees(said)
    me.look("bulk")


def cancel_a_pass(me):
    me.page.goto(url("taskstate_change", f"shop.{LONG}_pass_{me.screen}"))
    expect(me.page.locator("progress")).to_be_visible()
    me.sees("left.")
    me.look("pass")
    me.press("Cancel")
    me.look("cancel")
    me.press("Yes")
    me.sees("It was cancelled")
    expect(me.page.locator("progress")).to_have_count(0)
    me.follow("Action log")
    me.sees("Cancel")
    me.look("log")
    me.page.goto(url("taskstate_change", f"shop.{LONG}_split"))
    expect(me.page.locator(".mt-workers tbody tr")).to_have_count(2)
    me.look("split")


def find_a_tenant(me):
    me.page.goto(url("taskstate_change", f"tenants.{LONG}"))
    expect(me.rows().first).to_contain_text("tenant 777")
    me.look("tenants")
    me.follow("40")
    me.look("jobs")
    me.search("tenant 777")
    me.follow("eu/tenant 777 & co")
    me.sees("ZeroDivisionError")
    me.press("Pause")
    me.look("job")
    me.press("Resume")
    me.sees("was resumed")


def start_from_a_form(me):
    me.page.goto(url("taskstate_change", f"shop.{LONG}_reprice"))
    me.follow("Start…")
    me.page.get_by_label("Percent").fill("70")
    me.press("Start")
    me.sees("less than or equal to 50")
    me.look("form")
    me.page.get_by_label("Percent").fill(str(len(me.screen)))
    me.press("Start")
    me.sees("starts in the background")


def read_the_night(me):
    me.page.goto(url("run_changelist"))
    me.look("runs")
    me.open_filters()
    me.page.get_by_label("From", exact=True).fill("2025-03-01T02:00")
    me.page.get_by_label("To", exact=True).fill("2025-03-01T04:00")
    me.press("Filter")
    expect(me.rows()).to_have_count(2)
    me.filter_by("Failed, or had failed items")
    me.filter_by("web-2.eu-west.internal")
    expect(me.rows()).to_have_count(1)
    me.look("night")
    me.page.goto(url("faileditem_changelist"))
    me.look("items")


def follow_an_alert(me):
    me.page.goto(url("alert_changelist"))
    me.sees("500")
    me.sees("Next try")
    me.look("alerts")
    me.follow("The items")
    me.follow("3")
    me.sees("this item is broken")
    me.look("item")
    me.page.goto(url("alert_changelist"))
    me.follow("The run")
    me.sees("Traceback")
    me.look("run")


def tidy_up(me):
    me.page.goto(url("taskstate_changelist") + "?health=removed")
    me.follow(f"shop.{LONG}_gone_{me.screen}")
    me.look("gone")
    me.press("Forget")
    me.sees("This deletes, for good")
    me.press("Yes")
    me.sees("was forgotten")


STEPS = (find_and_pause_many, cancel_a_pass, find_a_tenant, start_from_a_form, read_the_night, follow_an_alert, tidy_up)


def have_a_bad_night():
    make_items(40, bad=[3])
    well = [f"eu/tenant {number} & co" for number in range(1000) if number != 777]
    ran = {"runs": 1, "last_status": "succeeded"} | dict.fromkeys(
        ("first_seen", "last_run", "last_success"), time.time()
    )
    tables.add_jobs(f"tenants.{LONG}", well, **ran)
    for name in (f"tenants.{LONG}/eu/tenant 777 & co", f"billing.{LONG}_0", f"warehouse.{LONG}_7"):
        run_now(name)
    for screen in SCREENS:
        run_task(f"shop.{LONG}_pass_{screen}", interrupt_after=15)
        tables.create_state(f"shop.{LONG}_gone_{screen}")
    TaskState.objects.filter(name__contains="_pass_").update(cooldown_until=time.time() + 3600)
    FailedItem.objects.update(retry_at=None)
    night = [(1, "failed", "exception"), (3, "failed", "exception"), (3, "succeeded", "drained")]
    for hour, status, reason in night + [(3, "partial", "budget")] * 80:
        started = datetime(2025, 3, 1, hour, tzinfo=UTC).timestamp()
        where = {"host": "web-2.eu-west.internal", "release": "2025.03.01-9f3a7c1", "trigger": "schedule"}
        Run.objects.create(task=f"billing.{LONG}_3", started=started, duration=9, status=status, reason=reason, **where)
    watch()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_operator_gets_through_a_bad_night(chromium, site, boss, settings):
    expect.set_options(timeout=30_000)
    with serving(servers.HOST) as receiver:
        receiver.replies = [500] * 1000
        options = {"WEBHOOK_URL": receiver.url, "KEEP_FAILURES": "9999d"}
        settings.MAINTENANCE = options
        site.tasks(TASKS)
        have_a_bad_night()
        for count in (1, 2):
            site.fork(lambda: run_now(f"shop.{LONG}_split"))
            site.journal.wait("joined", count)
        options = options | {"MODE": "thread"}
        middleware = ["tests.admin.urls.strict_policy", *settings.MIDDLEWARE]
        site.settings = {"ROOT_URLCONF": "tests.admin.urls", "MIDDLEWARE": middleware, "MAINTENANCE": options}
        site.serve()
        origin, errors, misfits = f"http://{servers.HOST}:{site.port}", [], {}
        with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
            for screen, size in SCREENS.items():
                context = browser.new_context(base_url=origin, viewport=size)
                context.add_cookies([{"name": "sessionid", "value": boss.cookies["sessionid"].value, "url": origin}])
                me = Operator(context.new_page(), screen, site.folder)
                me.page.on("console", lambda message: message.type == "error" and errors.append(message.text))
                me.page.on("pageerror", lambda error: errors.append(error))
                for step in STEPS:
                    step(me)
                misfits[screen] = me.misfits
        site.visit_until(lambda: sorted(site.journal.values("repriced")) == [5, 6])

    assert (errors, misfits) == ([], {"laptop": {}, "phone": {}})
    assert not Control.objects.filter(paused=True).exists()
    assert not TaskState.objects.filter(name__regex="_(old|gone)_").exists()
    assert not any(tables.progress(f"shop.{LONG}_pass_{screen}")["open"] for screen in SCREENS)
