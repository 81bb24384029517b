"""Every Python example and `manage.py` line of the manual, in a fresh site. test_install.py has the README's."""

import shutil
from pathlib import Path

import django
import pytest

from tests.adoption.manual import PAGES, FreshSite, blocks, commands
from tests.support.mail import Mailbox
from tests.support.servers import HOST

PRELUDE = """\
from django.conf import settings
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.test import Client
from maintenance import run_now, task
from maintenance.models import Alert
from shop import pager, stock
from shop.models import *

def column(model, field):
    return list(model.objects.order_by("pk").values_list(field, flat=True))

call_command("check")
call_command("migrate", run_syncdb=True, verbosity=0)
stock.fill()
call_command("maintenance", "run", "--all")
"""
# What must hold once all of a page's tasks have run.
OUTCOMES = {
    "tasks.md": """
        assert (column(Product, "review_count"), column(Product, "indexed")) == ([2, 0], [True, True])
        assert (column(Cart, "open"), column(Session, "pk")) == ([True, True], ["1"])
        from shop.views import add_review
        add_review(None, 2)
        from maintenance.testing import run_due, travel
        with travel(60):
            assert run_due()["shop.count_reviews"].processed == 1
    """,
    "batches.md": """
        assert (column(Cart, "open"), column(Review, "spam")) == ([True, False, False], [False])
        assert (column(Product, "name"), column(Product, "stock")) == (["tea", "rice"], [7, 2000])
    """,
    "jobs.md": """
        from shop.gate import Migration
        assert (column(Invoice, "charge_id"), column(Product, "name")) == (["250 for invoice-1"], ["tea", "rice"])
        assert run_now("shop.restock", params={"below": 5, "amount": 20}).processed == 1
        assert (column(Product, "stock"), column(Product, "indexed")) == ([20, 2000], [True, True])
        from django.db import connection
        from django.db.migrations.loader import MigrationLoader
        with connection.schema_editor() as editor:
            Migration("gate", "shop").apply(MigrationLoader(connection).project_state(), editor)
    """,
    "isolation.md": """
        from maintenance.models import Run
        import os
        assert [(run.status, run.pid != os.getpid()) for run in Run.objects.filter(task="shop.crunch")] == [
            ("succeeded", True)
        ]
    """,
    "workers.md": 'assert column(Product, "indexed") == [True, True]',
    "locks.md": """
        from django_redis import get_redis_connection
        task(name="a")(lambda: get_redis_connection("locks").exists("shop:1:maintenance:lock:a"))
        assert run_now("a").processed == 1
    """,
    "django-q2.md": """
        from django_q.models import Schedule
        assert sorted(column(Schedule, "name")) == ["maintenance: reports", "maintenance: shop"]
        assert column(Product, "indexed") == [True, True]
    """,
    "monitoring.md": """
        assert (settings.BASE_DIR / "products.csv").read_text().splitlines() == [" tea ,0", "rice,2000"]
        Product.objects.all().delete()
        for name in ["shop.export_products"] * 3 + ["maintenance.watchdog"]:
            run_now(name)
        assert column(Alert, "kind") == ["notice", "failing"] and len(pager.sent) == 1
        answer = Client(headers={"Host": "localhost", "Authorization": "Bearer t0ken"}).get("/maintenance/health/")
        assert answer.json() == {"healthy": False, "tasks": {"shop.export_products": "failing"}, "site": []}
    """,
    "admin.md": """
        from maintenance.models import TaskState
        from mysite.urls import operations
        assert operations.is_registered(TaskState)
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
    "testing.md": "assert column(Cart, 'open') == [False] * 3",
    "deployment.md": """
        from django.core import checks
        import threading
        threads, client = [], Client(headers={"Host": "localhost"})
        task(name="a", probability=1, cooldown=0)(lambda: threads.append(threading.current_thread()))
        for path in ("/static/a.css", "/media/a.png", "/healthz"):
            client.get(path)
        assert threads == []
        client.get("/")
        assert threads == [threading.current_thread()]
        assert "maintenance.W003" not in [message.id for message in checks.run_checks()]
    """,
    "recipes.md": """
        assert (column(Mail, "status"), column(Tenant, "invoice_count")) == (["sent", "sent"], [1])
        assert (column(Invoice, "charge_id"), column(Session, "pk")) == (["250 for invoice-1"], ["1"])
    """,
}
BUILDS_ON = {"command.md": "batches.md", "settings.md": "batches.md"}


@pytest.fixture
def shop(tmp_path):
    site = FreshSite(tmp_path / "site")
    shutil.copytree(Path(__file__).parent / "shop", site.folder / "shop", dirs_exist_ok=True)
    site.follow("README.md", only="settings.py")
    if django.VERSION < (6, 1):  # later templates print mail by themselves
        site.add("settings.py", 'EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"')
    return site


@pytest.fixture
def smtp_server():
    box = Mailbox()
    box.start()
    yield box
    box.stop()


def test_no_page_with_an_example_is_left_out():
    assert {page for page in PAGES if blocks(page, "python") or commands(page)} == {"README.md", *OUTCOMES}


@pytest.mark.parametrize("page", OUTCOMES)
def test_a_pages_examples_do_what_it_says(shop, page, redis_server, smtp_server):
    shop.env |= {"REDIS_URL": redis_server.url, "PROBE_TOKEN": "t0ken", "WEBHOOK_URL": "", "PING_URL": ""}
    shop.add("settings.py", f"SMTP_SERVER = {(HOST, smtp_server.port)!r}")
    for each in filter(None, [BUILDS_ON.get(page), page]):
        shop.follow(each)
    shop.add("outcome.py", PRELUDE)
    shop.add("outcome.py", OUTCOMES[page])
    shop.add("outcome.py", f"for words in {commands(page)!r}: call_command(*words)")
    shop.manage("shell", "--command", "import outcome")
    if page == "recipes.md":
        assert [mail["To"] for mail in smtp_server.mails] == ["urgent@example.com", "later@example.com"]


def test_the_testing_page_passes_under_both_runners(shop):
    shop.follow("testing.md")
    assert "Ran 4 tests" in shop.manage("test", "shop")
    assert "5 passed" in shop.run("-m", "pytest", "--ds=mysite.settings", "shop/tests.py", "test_carts.py")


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
