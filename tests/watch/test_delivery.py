"""The outbox, against a real SMTP server and a real HTTP server."""

import signal
import threading

import pytest

from maintenance import run_now, task
from maintenance.models import Alert, ChannelFailure, KeyValue, Run
from maintenance.testing import collect_alerts
from tests.support import internals, tables
from tests.support.marks import on_all_databases
from tests.support.servers import free_port
from tests.support.shortcuts import alerts, command, later, live_through, watch

pytestmark = pytest.mark.usefixtures("database")

NASTY = "one\r\nBcc: x@example.com\n\x1b[2J\0<!channel> @everyone <b>bold</b> [a](http://127.0.0.1/) \u202e"
channel_does = []


def custom(alert):
    channel_does[0](alert)


@pytest.fixture
def use_custom(settings):
    def use(behaviour):
        channel_does[:] = [behaviour]
        settings.MAINTENANCE = {**getattr(settings, "MAINTENANCE", {}), "ALERT_CHANNELS": [f"{__name__}.custom"]}

    return use


def undelivered():
    return Alert.objects.filter(delivered=None).count()


def raise_alerts(*texts):
    for each in texts:
        tables.add_alert("job", "notice", each)


@on_all_databases
def test_a_channel_that_is_down_loses_nothing_and_does_not_repeat_the_others(mailbox, receiver, settings):
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url}
    mailbox.stop()
    raise_alerts("first", "second")
    live_through(120)
    raise_alerts("third")
    live_through(120)
    assert (receiver.texts, len(receiver.posts), undelivered()) == (["first", "second", "third"], 2, 3)
    mailbox.start()
    live_through(600)
    (digest,) = mailbox.mails
    preface, *lines = digest.get_content().splitlines()
    assert preface == "A notice is for your information, and does not mean that the task has failed."
    assert [line.strip() for line in lines if line not in ("", "job: Notice")] == ["first", "second", "third"]
    assert (digest["To"], len(receiver.posts), undelivered()) == ("ops@example.com", 2, 0)


@pytest.mark.parametrize("reply", [500, 429, 302, "slow"])
def test_a_bad_reply_is_retried_after_a_back_off_that_a_forced_run_ignores(receiver, settings, monkeypatch, reply):
    internals.set_constants(monkeypatch, delivery_timeout=0.5)
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url}
    receiver.replies = [reply]
    raise_alerts("news")
    watch()
    later(400 if reply == 429 else 7)
    settings.MAINTENANCE |= {"TASKS": {"maintenance.watchdog": {"cooldown": 0}}}
    watch()
    assert (receiver.calls, receiver.texts) == (1, [])
    internals.set_constants(monkeypatch, delivery_timeout=10)
    run_now("maintenance.watchdog")
    assert (receiver.calls, receiver.texts) == (2, ["news"])


def test_a_channel_that_hangs_holds_up_no_other_and_is_not_called_twice(receiver, settings, use_custom, monkeypatch):
    internals.set_constants(monkeypatch, delivery_timeout=0.5)
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url}
    release, calls = threading.Event(), []
    use_custom(lambda alert: calls.append(alert.text) or release.wait(30))
    raise_alerts("one", "two")
    for _ in range(2):
        run_now("maintenance.watchdog")
    assert (receiver.texts, calls) == (["one", "two"], ["one"])
    release.set()
    run_now("maintenance.watchdog")
    assert calls == ["one", "one", "two"]


def test_a_watchdog_killed_mid_delivery_repeats_one_delivery_and_no_incident(site, use_custom):
    for name in ("a", "b", "c"):
        task(name=name, alert_after=1)(lambda: 1 / 0)
        run_now(name)

    def deliver(alert):
        site.journal.write("sent", alert.task)
        if site.journal.values("sent") == ["a", "b"]:
            signal.raise_signal(signal.SIGKILL)

    use_custom(deliver)
    assert site.fork(lambda: run_now("maintenance.watchdog").status).result() is None
    live_through(120)
    assert (site.journal.values("sent"), alerts()) == (["a", "b", "b", "c"], [(name, "failing") for name in "abc"])


def test_a_backlog_arrives_in_order_in_digests_that_chat_will_take(receiver, settings):
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url}
    texts = [f"{number} {'x' * (1500 if number < 50 else 1)}" for number in range(600)]
    raise_alerts(*texts)
    live_through(120)
    assert receiver.texts == texts
    assert max(len(post["text"]) for post in receiver.posts) < 40_000


def test_a_tasks_text_stays_harmless_everywhere(mailbox, receiver, settings, caplog):
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url}

    @task(name="job", alert_after=1)
    def job():
        raise ValueError(NASTY)

    task(name="news")(lambda run: run.notify(NASTY, NASTY))
    printed = [
        *command("run", "--all")[1:],
        command("status").out,
        command("status", "job").out,
        command("check").out,
        command("verify").out,
    ]
    (mail,), (post,) = mailbox.mails, receiver.posts
    assert mail["Bcc"] is None and mail.get_content_type() == "text/plain"
    assert len(post["text"].splitlines()) == 2
    for shown in (post["text"], *receiver.texts):
        assert not any(markup in shown for markup in ("<", "@everyone", "]("))
    for shown in (*printed, *caplog.messages, post["text"], mail.get_content().replace("\r\n", "\n")):
        assert all(line.isprintable() or "\u200b" in line for line in shown.split("\n")) and "\nBcc" not in shown
    assert "bold" in printed[1] and "bold" in mail.get_content()


def test_the_urls_never_show(settings, caplog):
    caplog.set_level("DEBUG", "maintenance")
    url = f"http://127.0.0.1:{free_port()}/services/s3cretkey"
    settings.MAINTENANCE = {"WEBHOOK_URL": url, "PING_URL": f"{url}ping"}
    watch()

    @task(name="job", alert_after=1)
    def job():
        raise ConnectionError(f"{url} or /services/" + "s3cret" + "key")

    shown = [
        *command("run", "--all")[1:],
        command("test-alert").out,
        command("status", "job", "--json").out,
        *caplog.messages,
    ]
    shown += [str(list(model.objects.values())) for model in (Run, Alert, ChannelFailure, KeyValue)]
    assert "could not be reached" in str(shown) and "s3cretkey" not in str(shown)


def test_the_ping_goes_out_only_while_all_is_well_and_delivered(receiver, settings, use_custom):
    settings.MAINTENANCE = {"PING_URL": receiver.url.replace("//", "//user:pass@")}
    broken, down = [], []
    use_custom(lambda alert: 1 / (not down))
    task(name="job", alert_after=1)(lambda: 1 // (not broken))
    pings = []
    for broken[:], down[:] in (([], []), ([1], []), ([], [1]), ([], [])):
        live_through(60, 60, "job")
        pings.append(len(receiver.gets))
    assert (pings, receiver.gets[0]) == ([1, 1, 1, 2], "Basic dXNlcjpwYXNz")


def test_test_alert_reports_each_channel(mailbox, receiver, settings):
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url}
    assert (command("test-alert").code, len(mailbox.mails), len(receiver.posts)) == (0, 1, 1)
    receiver.replies, settings.ADMINS = [500], []
    said = command("test-alert")
    assert said.code == 1 and "answered 500" in said.out and "ADMINS is empty" in said.out


def test_collect_alerts_holds_back_the_ping(receiver, settings):
    settings.MAINTENANCE = {"PING_URL": receiver.url}
    with collect_alerts():
        assert run_now("maintenance.watchdog").error == ""
    assert receiver.calls == 0
