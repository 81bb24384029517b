"""A real browser at phone width, against a real server with a strict Content-Security-Policy."""

from contextlib import contextmanager
from datetime import date

import pytest
from django.conf import settings
from playwright.sync_api import expect, sync_playwright

from maintenance import run_now
from tests.admin.pages import NAME, OFFLINE, every_page
from tests.site.shop.models import Item
from tests.support import servers

TASKS = """
    @task(name="shop.mend", alert_after=1, expect=Expect(max_error_rate=0))
    class Mend(Batch):
        max_attempts = 1

        def items(self):
            return Item.objects.filter(done=0)

        def process(self, item):
            if item.bad:
                raise ValueError("this item is broken " + "x" * 200)
            Item.objects.filter(pk=item.pk).update(done=1)
"""
WIDTH = 375


@contextmanager
def phone(chromium, origin, session):
    """Django refuses queries while Playwright's event loop runs, so the block must make none."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        context = browser.new_context(base_url=origin, viewport={"width": WIDTH, "height": 700})
        context.add_cookies([{"name": "sessionid", "value": session, "url": origin}])
        yield context.new_page()


@pytest.mark.slow
def test_from_a_failing_task_to_its_bad_item_and_back_to_health(chromium, site, boss):
    site.tasks(TASKS)
    Item.objects.bulk_create(Item(pk=pk, label="a", day=date(2020, 1, 1), bad=pk == 2) for pk in (1, 2, 3))
    run_now(NAME), run_now("maintenance.watchdog")
    site.settings = {
        "ROOT_URLCONF": "tests.admin.urls",
        "MIDDLEWARE": ["tests.admin.urls.strict_policy", *settings.MIDDLEWARE],
        "MAINTENANCE": {"MODE": "thread"},
    }
    site.serve()
    pages, errors = every_page(), []

    with phone(chromium, f"http://{servers.HOST}:{site.port}", boss.cookies["sessionid"].value) as page:
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        for each in pages:
            assert "default-src" in page.goto(each).headers["content-security-policy"]
            assert page.evaluate("document.documentElement.scrollWidth") == WIDTH, each

        page.goto(pages[0])
        expect(page.locator(".mt-tasks .mt-badge").first).to_have_text("Failing")
        page.get_by_role("link", name=NAME).click()
        page.get_by_role("link", name="2", exact=True).click()
        item_page = page.url
        page.get_by_role("link", name="shop.item 2").click()
        page.get_by_label("Bad").uncheck()
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.get_by_text("was changed successfully")).to_be_visible()

        page.goto(item_page)
        page.get_by_role("button", name="Retry").press("Enter")
        expect(page.get_by_text("1 item will be retried")).to_be_visible()
        servers.wait_for(lambda: page.reload() and page.locator(".mt-status .mt-badge").inner_text() == "OK")

    assert errors == []
    assert Item.objects.get(pk=2).done == 1
