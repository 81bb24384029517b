"""Each how-to guide, followed from top to bottom. Its commands must print what the guide shows."""

import shutil
import textwrap
from pathlib import Path

import django
import pytest

from tests.adoption.manual import PAGES, FreshSite
from tests.support.mail import Mailbox
from tests.support.servers import HOST

SHOP = Path(__file__).parent / "shop"
IMPORTS = """\
import os
from datetime import timedelta
from django.conf import settings
from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.utils.timezone import now
from maintenance import run_now
from shop.models import *
"""
MIGRATE = 'call_command("makemigrations", "shop"); call_command("migrate")'
# The rows that each guide says the site has.
ROWS = {
    "how-to-delete-old-rows.md": """
        Event.objects.bulk_create(
            Event(kind="login", created=now() - timedelta(days=tenths / 10, hours=1)) for tenths in range(1000)
        )
    """,
    "how-to-delete-files.md": """
        for name, days in {"old.txt": 40, "recent.txt": 1, "today.txt": 0, "stray.txt": 10}.items():
            made = Upload.objects.create(file=ContentFile(b"", name), created=now() - timedelta(days))
            os.utime(made.file.path, (made.created.timestamp(),) * 2)
        made.delete()
    """,
    "how-to-send-a-digest.md": """
        for name in ("ana", "bo"):
            Notification.objects.create(user=User.objects.create(username=name, email=f"{name}@example.com"), text="Hi")
        Notification.objects.update(created=now() - timedelta(hours=1))
    """,
    "how-to-run-a-mail-queue.md": """
        from shop.mail import queue_mail
        for name, priority in {"later": 0, "nobody": 0, "urgent": 9}.items():
            queue_mail(f"{name}@example.com", "Hello", "Hello", priority)
    """,
    "how-to-run-a-backfill.md": 'Article.objects.bulk_create(Article(title=f"Part {n}") for n in range(900))',
    "how-to-run-a-task-for-each-tenant.md": """
        for count in (12, 0, 3):
            tenant = Tenant.objects.create()
            Order.objects.bulk_create(Order(tenant=tenant, delivered=n < count) for n in range(20))
    """,
    "how-to-leave-cron-or-celery-beat.md": 'User.objects.bulk_create(User(username=f"guest{n}") for n in range(4))',
    "how-to-get-alerts.md": "",
    "how-to-test-your-tasks.md": "",
}
# Who must have had mail by the end of a guide.
MAILED = {
    "how-to-send-a-digest.md": ["ana@example.com", "bo@example.com"],
    "how-to-run-a-mail-queue.md": ["urgent@example.com", "later@example.com"],
    "how-to-get-alerts.md": ["ops@example.com"] * 2,
}


class ChoosyMailbox(Mailbox):
    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address == "nobody@example.com":
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"


@pytest.fixture
def mailbox():
    box = ChoosyMailbox()
    box.start()
    yield box
    box.stop()


@pytest.fixture
def site(tmp_path, mailbox):
    """A site that has followed the README's settings, and that can send mail."""
    site = FreshSite(tmp_path / "site")
    site.follow("README.md", only="settings.py")
    site.add("settings.py", 'SILENCED_SYSTEM_CHECKS = ["maintenance.W005"]')
    site.add("shop/models.py", "")
    if django.VERSION < (6, 1):
        site.add("settings.py", f"EMAIL_HOST, EMAIL_PORT = {HOST!r}, {mailbox.port}")
    else:
        options = {"host": HOST, "port": mailbox.port}
        mailer = {"BACKEND": "django.core.mail.backends.smtp.EmailBackend", "OPTIONS": options}
        site.add("settings.py", f"MAILERS = {{'default': {mailer!r}}}")
    return site


def execute(site, *sources):
    site.manage("shell", "--command", "\n".join([IMPORTS, *map(textwrap.dedent, sources)]))


def follow(site, page):
    """The tables and rows are made just before the guide's first command, when it has declared its models."""
    for number, _ in enumerate(site.read(page)):
        if number == 0:
            execute(site, MIGRATE, ROWS[page])


def test_no_guide_is_left_out():
    assert {page for page in PAGES if page.startswith("how-to-")} == {*ROWS}


@pytest.mark.slow
@pytest.mark.parametrize("page", ROWS)
def test_a_guides_commands_print_what_it_shows(site, mailbox, page):
    if page == "how-to-test-your-tasks.md":
        shutil.copytree(SHOP, site.folder / "shop", dirs_exist_ok=True)
        site.follow("batches.md")
    follow(site, page)
    assert [mail["To"] for mail in mailbox.mails] == MAILED.get(page, [])
    if after := AFTERWARDS.get(page):
        after(site, mailbox)


def the_other_purges_delete_what_is_said(site, mailbox):
    execute(
        site,
        MIGRATE,
        """
        Event.objects.all().delete()
        Event.objects.create(kind="refund", created=now())
        assert run_now("shop.archive_refunds").processed == 1
        assert (ArchivedEvent.objects.get().kind, Event.objects.count()) == ("refund", 0)
        for kind, days, count in [("debug", 8, 2), ("debug", 6, 1), ("test", 0, 3), ("login", 8, 504)]:
            Event.objects.bulk_create(Event(kind=kind, created=now() - timedelta(days)) for _ in range(count))
        names = ["shop.delete_debug_events", "shop.delete_test_events", "shop.keep_newest_event"]
        assert [run_now(name).processed for name in names] == [2, 3, 4]
        """,
    )


def an_outage_costs_no_attempt_and_a_charge_has_its_key(site, mailbox):
    mailbox.stop()
    shutil.copy(SHOP / "gateway.py", site.folder / "shop")
    site.add(
        "shop/models.py",
        """
        class Invoice(models.Model):
            cents = models.IntegerField()
            charge_id = models.CharField(max_length=50, default="")
        """,
    )
    execute(
        site,
        MIGRATE,
        """
        Invoice.objects.create(cents=250)
        run_now("shop.charge_invoices")
        assert Invoice.objects.get().charge_id == "250 for invoice-1"
        Mail.objects.create(to="new@example.com")
        result = run_now("shop.send_mail")
        assert (result.reason, result.items_failed) == ("retry_later", 0)
        """,
    )


def the_tests_pass_under_pytest_too(site, mailbox):
    assert "3 passed" in site.run("-m", "pytest", "--ds=mysite.settings", "shop/tests.py")


AFTERWARDS = {
    "how-to-delete-old-rows.md": the_other_purges_delete_what_is_said,
    "how-to-run-a-mail-queue.md": an_outage_costs_no_attempt_and_a_charge_has_its_key,
    "how-to-test-your-tasks.md": the_tests_pass_under_pytest_too,
}
