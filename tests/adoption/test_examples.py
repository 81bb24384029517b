"""Every Python example and `manage.py` line of the reference pages, in a fresh site."""

import shutil
from pathlib import Path

import django
import pytest

from tests.adoption.manual import PAGES, FreshSite, blocks, commands

PRELUDE = """\
from django.conf import settings
from django.contrib.sessions.models import Session
from django.core import checks
from django.core.management import call_command
from django.test import Client, override_settings
from maintenance import run_now, task
from maintenance.models import Alert
from shop import stock
from shop.models import *

def column(model, field):
    return list(model.objects.order_by("pk").values_list(field, flat=True))

call_command("check")
call_command("migrate", run_syncdb=True, verbosity=0)
stock.fill()
(settings.BASE_DIR / "exports").mkdir()
(settings.BASE_DIR / "exports/a.csv").write_text("1")
call_command("maintenance", "run", "--all", "--yes")
"""
# What must hold once all of a page's tasks have run.
OUTCOMES = {
    "tasks.md": 'assert column(Product, "indexed") == [True, True]',
    "batches.md": """
        assert column(Cart, "open") == [True, False, False]
        assert [path.name for path in settings.BASE_DIR.glob("exports/*")] == ["a.csv.gz"]
        assert column(Product, "stock") == [7, 2000]
    """,
    "jobs.md": """
        assert column(Session, "pk") == ["1"]
        assert run_now("shop.restock", params={"amount": 20}).processed == 1
        assert column(Product, "stock") == [20, 2000]
    """,
    "queues.md": """
        from django_q.models import Schedule
        assert column(Schedule, "name") == ["maintenance: shop"]
        task(name="a", heavy=True)(lambda: 1)
        assert "maintenance.W008" not in [message.id for message in checks.run_checks()]
    """,
    "monitoring.md": """
        assert (settings.BASE_DIR / "products.csv").read_text().splitlines() == [" tea ,0", "rice,2000"]
        Product.objects.all().delete()
        for name in ["shop.export_products"] * 3 + ["maintenance.watchdog"]:
            run_now(name)
        assert column(Alert, "kind") == ["failing"]
        with override_settings(MAINTENANCE={"PROBE_TOKEN": "t0ken"}):
            answer = Client(headers={"Host": "localhost", "Authorization": "Bearer t0ken"}).get("/maintenance/health/")
        assert answer.json() == {"healthy": False, "tasks": {"shop.export_products": "failing"}, "site": []}
    """,
    "command.md": "assert column(Cart, 'open') == [True, False, False]",
    "settings.md": """
        import re
        from django.contrib.auth.models import User
        client = Client(headers={"Host": "localhost"})
        client.force_login(User.objects.create_superuser("boss"))
        page = client.get("/admin/maintenance/taskstate/shop.expire_5Fcarts/change/").text
        shown = dict(re.findall("<code>([a-z_]+)</code></th><td[^>]*>([^<]*)", page))
        assert (shown["probability"], shown["cooldown"], shown["page_size"]) == ("0.03", "60 s", "100"), shown
    """,
    "ready-made-tasks.md": 'assert (column(Cart, "open"), column(Session, "pk")) == ([True, True], ["1"])',
    "purges.md": 'assert (column(Product, "name"), column(Review, "pk")) == (["rice"], [])',
    "brake.md": 'assert column(Cart, "open") == [True, True]',
    "going-to-production.md": "",  # It has only commands, which must succeed.
}
BUILDS_ON = {"command.md": "batches.md", "settings.md": "batches.md"}
# test_install.py follows the README and the tutorial, and test_guides.py follows the guides. The changelog's steps need
# an older release, which compatibility/test_upgrade.py migrates from. Suggestions have tests of their own.
FOLLOWED_ELSEWHERE = {"README.md", "tutorial.md", "changelog.md", "suggestions.md"}


@pytest.fixture
def shop(tmp_path):
    site = FreshSite(tmp_path / "site")
    shutil.copytree(Path(__file__).parent / "shop", site.folder / "shop", dirs_exist_ok=True)
    site.follow("README.md", only="settings.py")
    site.add("settings.py", 'STATIC_ROOT = BASE_DIR / "static"')
    if django.VERSION < (6, 1):  # later templates print mail by themselves
        site.add("settings.py", 'EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"')
    return site


def test_no_page_with_an_example_is_left_out():
    with_examples = {page for page in PAGES if blocks(page, "python") or blocks(page, "console") or commands(page)}
    assert {page for page in with_examples if not page.startswith("how-to-")} == {*FOLLOWED_ELSEWHERE, *OUTCOMES}
    assert [page for page in OUTCOMES if blocks(page, "console")] == []  # Their output would not be compared.


@pytest.mark.slow
@pytest.mark.parametrize("page", OUTCOMES)
def test_a_pages_examples_do_what_it_says(shop, page):
    for each in filter(None, [BUILDS_ON.get(page), page]):
        shop.follow(each)
    shop.add("outcome.py", PRELUDE)
    shop.add("outcome.py", OUTCOMES[page])
    shop.add("outcome.py", f"for words in {commands(page)!r}: call_command(*words)")
    shop.manage("shell", "--command", "import outcome")


def test_with_no_set_up_a_sites_tests_get_no_query_thread_or_row_from_us(shop):
    shop.add("shop/maintenance_tasks.py", "from maintenance import task\ntask(name='eager', probability=1)(lambda: 1)")
    shop.add(
        "shop/tests.py",
        """
        import threading
        from django.test import TestCase
        from maintenance.models import TaskState

        class Untouched(TestCase):
            def test_requests(self):
                with self.assertNumQueries(0):
                    for _ in range(50):
                        self.client.get("/nowhere/")
                self.assertEqual(threading.active_count(), 1)
                self.assertEqual(TaskState.objects.count(), 0)
        """,
    )
    said = shop.manage("test", "shop")
    assert "Ran 1 test" in said and "no issues" in said
    assert "1 passed" in shop.run("-m", "pytest", "--ds=mysite.settings", "shop/tests.py")


def test_tasks_in_the_wrong_place_are_pointed_out(shop):
    strays = ["maintenance_tasks.py", "mysite/maintenance_tasks.py", "shop/maintenance_task.py"]
    for name in strays:
        shop.add(name, "from maintenance import task\ntask(name='mine')(lambda: 1)")
    said = shop.manage("migrate") + shop.manage("maintenance", "status")
    assert [name for name in strays if f"(maintenance.W011) {shop.folder / name}" not in said] == []
    assert "declares no task" in said
    shop.add("settings.py", 'INSTALLED_APPS += ["mysite"]')
    assert shop.manage("check").count("W011") == 2


def test_the_middleware_without_the_app_says_what_to_add(shop):
    shop.add("settings.py", 'INSTALLED_APPS.remove("maintenance")')
    with pytest.raises(AssertionError, match='Add "maintenance" to INSTALLED_APPS'):
        shop.run("-c", "import mysite.wsgi")
