"""Failed items can be read and found, an action takes only those that were listed, and alerts tell the truth."""

import re

import pytest
from django.contrib import admin

from maintenance import Feed, run_now, task, text
from maintenance.models import Alert, ChannelFailure, Delivery, FailedItem
from tests.admin.pages import confirm, first, main, staff, url, words
from tests.admin.test_dismiss import fail
from tests.support import tables
from tests.support.marks import on_all_databases

WEBHOOK, MAIL = "maintenance.channels.webhook", "maintenance.channels.mail"


@on_all_databases
def test_a_feed_item_in_another_alphabet_is_readable_and_can_be_found(boss):
    @task(name="news")
    class News(Feed):
        def fetch(self, after):
            return [] if after else [{"title": "Зимняя распродажа 🎄", "odd": "\ud800\u202e<b>"}, {"title": "Other"}]

        def key(self, item):
            return [item["title"][:6], 1]

        def process(self, item):
            raise ValueError("no")

    run_now("news")
    listing, key = url("faileditem_changelist"), first(FailedItem).pk
    question = boss.post(listing, {"action": "dismiss", "_selected_action": key})
    for page in (boss.get(listing), boss.get(url("faileditem_change", key))):
        assert "Зимняя распродажа 🎄" in words(page) and "\\u04" not in page.text
        assert "\u202e" not in page.text and "<b>" not in main(page)
    assert '["Зимняя", 1]' in words(question) and "lost for good" in words(question)
    for query, count in {
        "РАСПРОДАЖА": 1,
        "зимняя news": 1,
        '"Зимняя распродажа"': 1,
        "🎄": 1,
        "зимняя Other": 0,
    }.items():
        assert boss.get(listing, {"q": query}).context["cl"].result_count == count, query


@pytest.mark.parametrize(
    ("stored", "shown"),
    [(r'["\u0416"]', '["Ж"]'), (r'["\\u0417"]', r'["\\u0417"]'), (r"C:\u0417", r"C:\u0417"), (r'["\u04', r'["\u04')],
)
def test_only_real_escapes_in_a_key_are_decoded(stored, shown):
    assert text.readable_key(stored) == shown


def test_select_all_retries_only_the_items_that_were_listed(boss):
    fail(range(61))
    listing = boss.get(url("faileditem_changelist"))
    fail(range(61, 70))
    said = words(confirm(boss, listing, action="retry", select_across=1, index=0))
    assert "61 items will be retried" in said and "9 items are left out" in said
    assert sorted(int(item.key) for item in FailedItem.objects.filter(retry_at=None)) == list(range(61, 70))


def test_select_all_gives_a_sites_own_action_only_the_items_that_were_listed(boss, monkeypatch):
    counts = []
    monkeypatch.setitem(admin.site._actions, "count", lambda pages, request, chosen: counts.append(chosen.count()))
    fail(range(3))
    listing = boss.get(url("faileditem_changelist"))
    fail([3])
    confirm(boss, listing, action="count", select_across=1, index=0)
    assert counts == [3]


def test_an_alert_about_quarantined_items_follows_them_all(boss):
    def linked(client=boss):
        return [int(key) for key in re.findall(r"faileditem/(\d+)/change", main(client.get(page)))]

    fail(range(3)), tables.add_alert("shop.feed", "quarantined", "3 items are quarantined.")
    alert, keys = Alert.objects.get().pk, sorted(FailedItem.objects.values_list("pk", flat=True))
    page, about = url("alert_change", alert), url("alert_about", alert)
    assert linked() == keys and linked(staff("view_alert")) == []
    FailedItem.objects.filter(pk=keys[2]).delete()
    assert linked() == keys[:2] and boss.get(about, follow=True).context["cl"].result_count == 2
    FailedItem.objects.update(retry_at=1)
    assert all("have yet to succeed" in words(boss.get(each, follow=True)) for each in (page, about))


@on_all_databases
def test_no_alert_is_green_until_it_is_delivered(boss, settings):
    def rows(**query):
        return re.search("<tbody>.*</tbody>|$", main(boss.get(url("alert_changelist"), query)), re.S)[0]

    settings.MAINTENANCE = {"WEBHOOK_URL": "https://hooks.example.com/alerts"}
    tables.add_alert("job", "recovered", "It works again.")
    alert = Alert.objects.get()
    assert "Waiting" in rows(delivery="waiting") and "mt-good" not in rows()
    ChannelFailure.objects.create(channel=WEBHOOK, since=1, failures=1, error="It answered 500")
    Delivery.objects.create(alert=alert, channel=MAIL, status="sent")
    assert "Not delivered" in rows(delivery="undelivered") and "mt-good" not in rows() and not rows(delivery="waiting")
    for page in (url("alert_changelist"), url("alert_change", alert.pk)):
        assert "maintenance test-alert" in words(boss.get(page))
    Delivery.objects.create(alert=alert, channel=WEBHOOK, status="sent")
    Alert.objects.update(delivered=2)
    assert rows(delivery="sent").count("mt-good") == 2
