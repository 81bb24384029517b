"""Channels that refuse some messages or all of them, and the ping."""

import json

import pytest

from maintenance import run_now
from maintenance.models import Alert
from tests.support import tables
from tests.support.shortcuts import alerts, command, live_through, watch

pytestmark = pytest.mark.usefixtures("database")

BEARER = {"Authorization": "Bearer t0ken"}
pager = {}


def page(alert):
    pager["calls"] += 1
    if pager["down"] or "poison" in alert.text:
        raise ConnectionError("no")
    pager["texts"].append(alert.text)


@pytest.fixture(autouse=True)
def webhook(receiver, settings):
    pager.update(calls=0, down=False, texts=[])
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url, "PROBE_TOKEN": "t0ken", "ALERT_CHANNELS": [f"{__name__}.page"]}


def raise_alerts(*texts):
    for each in texts:
        tables.add_alert("job", "notice", each)


@pytest.mark.parametrize("measured", [lambda body: json.loads(body)["text"], bytes], ids=["text", "request"])
def test_all_arrive_at_a_webhook_that_takes_2000_characters(receiver, measured):
    receiver.judge = lambda body: 400 if len(measured(body)) > 2000 else 200
    raise_alerts(*(f"{number} " + {3: "&" * 1990, 7: "😀" * 1990}.get(number, "x" * 150) for number in range(40)))
    watch()
    assert [int(each.split()[0]) for each in receiver.texts] == list(range(40))
    assert len(receiver.posts) < 20 and command("check").code == 0


def test_a_digest_is_measured_after_escaping(receiver):
    raise_alerts(*["&" * 350] * 80)
    watch()
    assert len(receiver.texts) == 80 and max(len(post["text"]) for post in receiver.posts) < 40_000


@pytest.mark.parametrize("status", [400, 403, 500])
def test_an_alert_that_is_always_refused_holds_up_no_other(receiver, status):
    receiver.judge = lambda body: status if b"poison" in body else 200
    raise_alerts("one", "poison", "two")
    watch()
    assert receiver.texts == pager["texts"] == ["one", "two"]
    live_through(7200, 600)
    raise_alerts("three")
    live_through(60)
    assert receiver.texts[-1] == pager["texts"][-1] == "three"
    receiver.judge = lambda body: 200
    live_through(3600, 1800)
    assert receiver.texts.count("poison") == 1


def test_a_mail_server_that_refuses_one_alert_gets_the_rest(mailbox, settings):
    async def refuse(server, session, envelope):
        return "554 Spam" if b"poison" in envelope.content else await accept(server, session, envelope)

    mailbox.stop()
    accept, mailbox.handle_DATA = mailbox.handle_DATA, refuse
    mailbox.start()
    settings.MAINTENANCE = {}
    raise_alerts("one", "poison", "two")
    watch()
    assert [mail.get_content().split()[-1] for mail in mailbox.mails] == ["one", "two"]


def test_a_stretch_of_refused_alerts_is_passed_in_minutes():
    raise_alerts(*["poison"] * 60, "good")
    live_through(240)
    assert pager["texts"] == ["good"] and pager["calls"] < 100


def test_after_an_outage_of_a_sites_own_channel_alerts_arrive_in_order():
    pager["down"] = True
    for each in ("one", "two", "three"):
        raise_alerts(each)
        live_through(120)
    pager["down"] = False
    raise_alerts("four")
    live_through(60)
    assert pager["texts"] == ["one", "two", "three", "four"]


@pytest.mark.parametrize("status", [500, 503])
def test_a_failing_channel_is_shown_at_once_and_told_once_through_the_others(receiver, client, status):
    receiver.judge = lambda body: status
    raise_alerts("news")
    watch()
    for said in (command("status"), command("check")):
        assert f"channels.webhook: DeliveryError: the server answered {status}. Next try: in" in said.out
    assert client.get("/probes/health/", headers=BEARER).json()["site"] == ["channel_failing"]
    metrics = client.get("/probes/metrics/", headers=BEARER).text
    assert 'channel_up{channel="maintenance.channels.webhook"} 0' in metrics and 'page"} 1.0' in metrics
    live_through(3600, 300)
    assert len(pager["texts"]) == 2 and f"answered {status}" in pager["texts"][1]
    receiver.judge = lambda body: 200
    live_through(4500, 900)
    assert [kind for _, kind in alerts()] == ["notice", "channel_failing", "recovered"]
    assert not Alert.objects.filter(delivered=None) and command("check").code == 0


@pytest.mark.parametrize("receiver", ["::1"], indirect=True)
def test_the_webhook_may_have_an_ipv6_address(receiver):
    assert (command("test-alert").code, len(receiver.posts)) == (0, 1)


@pytest.mark.parametrize(("answer", "code"), [("OK", 0), ("OK (not found)", 1)])
def test_test_alert_shows_the_answer_to_the_ping(second_receiver, settings, answer, code):
    settings.MAINTENANCE = {"PING_URL": second_receiver.url}
    second_receiver.answer = answer.encode()
    said = command("test-alert")
    assert said.code == code and f"answered 200 {answer}" in said.out


def test_a_ping_follows_redirects_and_keeps_its_password_from_other_servers(receiver, second_receiver, settings):
    settings.MAINTENANCE = {"PING_URL": receiver.url.replace("//", "//user:pass@")}
    receiver.replies = [301]
    run_now("maintenance.watchdog")
    receiver.replies, receiver.location = [308], second_receiver.url
    run_now("maintenance.watchdog")
    assert (receiver.gets, second_receiver.gets) == (["Basic dXNlcjpwYXNz"], [None])


def test_a_ping_that_keeps_failing_raises_one_alert(second_receiver, settings):
    settings.MAINTENANCE |= {"PING_URL": second_receiver.url}
    second_receiver.answer = b"OK (not found)"
    live_through(120)
    assert command("check").code == 0
    live_through(900)
    second_receiver.answer = b"OK"
    live_through(120)
    assert [kind for _, kind in alerts()] == ["channel_failing", "recovered"] and "not found" in pager["texts"][0]


def test_an_alert_that_is_refused_for_ever_can_be_dismissed(receiver):
    raise_alerts("poison", "fine")
    watch()
    assert "dismiss-alerts" in command("check").out
    assert "poison" in command("dismiss-alerts").out
    assert command("check").code == 0
    calls = pager["calls"]
    live_through(7200, 3600)
    assert (pager["calls"], pager["texts"], len(receiver.texts), command("check").code) == (calls, ["fine"], 2, 0)
    assert command("dismiss-alerts", "--json").json == []
