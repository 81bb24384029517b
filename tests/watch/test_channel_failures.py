"""When a channel counts as failing, how long it is left alone, and what ends that."""

import asyncio
import socket
from email.utils import formatdate

import django
import pytest

from maintenance.models import ChannelFailure, Delivery
from tests.support import internals, tables
from tests.support.clock import now
from tests.support.marks import on_all_databases
from tests.support.servers import HOST
from tests.support.shortcuts import alerts, command, live_through, watch

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def webhook(receiver, settings):
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url}
    tables.add_alert("job", "notice", "news")
    return receiver


def test_nothing_counts_as_sent_to_mail_while_admins_is_empty(settings):
    settings.ADMINS = []
    tables.add_alert("job", "notice", "news")
    watch()
    assert list(Delivery.objects.values_list("channel", "status")) == [("maintenance.channels.log", "sent")]


@on_all_databases
def test_a_channel_that_refuses_everything_still_fails_after_a_dismissal(webhook, second_receiver, settings):
    settings.MAINTENANCE |= {"PING_URL": second_receiver.url}
    webhook.judge = lambda body: 500
    watch()
    assert "cannot be sent through maintenance.channels.webhook" in command("dismiss-alerts").out
    live_through(120)
    assert "Next try: with the next alert" in command("check").out and not second_receiver.gets
    webhook.judge = lambda body: 200
    assert (command("test-alert").code, command("check").code) == (0, 0)
    assert "news" not in webhook.texts and alerts() == [("job", "notice")]


@on_all_databases
@pytest.mark.parametrize("status", [500, 429])
def test_a_test_alert_that_passes_sends_the_backlog(webhook, status):
    webhook.judge = lambda body: status
    live_through(180)
    webhook.judge = lambda body: 200
    assert "have been sent" in command("test-alert").out
    assert webhook.texts[1:] == ["news"] and command("check").code == 0


def test_a_test_alert_leaves_the_backlog_to_a_paused_watchdog(webhook):
    webhook.replies = [503]
    watch()
    command("pause", "maintenance.watchdog")
    assert "still waiting: 1" in command("test-alert").out and "news" not in webhook.texts


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("900.5", 900), ("date", 900), ("1e9", 3600), ("inf", 3600), ("nan", 11), ("-5", 11), ("soon", 11), ("", 11)],
)
def test_retry_after_is_heeded_in_each_of_its_forms(webhook, header, seconds):
    webhook.replies, webhook.retry_after = [429], formatdate(now() + 900, usegmt=True) if header == "date" else header
    watch()
    assert ChannelFailure.objects.get().retry_at - now() == pytest.approx(seconds, abs=8)


def assert_mail_is_down_after_one_try():
    for text in ("one", "two", "three"):
        tables.add_alert("job", "notice", text)
    watch()
    assert (ChannelFailure.objects.get().failures, ChannelFailure.objects.get().times_down) == (1, 1)
    assert "dismiss-alerts" not in command("status").out


def test_a_mail_server_that_never_greets_is_down(settings, monkeypatch):
    internals.set_constants(monkeypatch, delivery_timeout=0.2)
    settings.ADMINS, backend = ["ops@example.com"], "django.core.mail.backends.smtp.EmailBackend"
    with socket.create_server((HOST, 0)) as silent:
        port = silent.getsockname()[1]
        if django.VERSION >= (6, 1):
            settings.MAILERS = {"default": {"BACKEND": backend, "OPTIONS": {"host": HOST, "port": port}}}
        else:
            settings.EMAIL_BACKEND, settings.EMAIL_HOST, settings.EMAIL_PORT = backend, HOST, port
        assert_mail_is_down_after_one_try()


@pytest.mark.parametrize(("seconds", "answer"), [(1, "250 OK"), (0, "421 Shutting down")])
def test_a_mail_server_that_stalls_or_closes_during_a_message_is_down(mailbox, monkeypatch, seconds, answer):
    async def handle(server, session, envelope):
        await asyncio.sleep(seconds)
        return answer

    internals.set_constants(monkeypatch, delivery_timeout=0.3)
    mailbox.stop()
    mailbox.handle_DATA = handle
    mailbox.start()
    assert_mail_is_down_after_one_try()
