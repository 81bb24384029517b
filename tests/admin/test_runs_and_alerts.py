import copy
import re
from datetime import UTC, datetime

import django
import pytest

from maintenance import run_now, task
from maintenance.models import Alert, FailedItem, Run
from tests.admin.pages import NAME, main, staff, url, words
from tests.support import tables
from tests.support.marks import on_all_databases
from tests.support.servers import HOST
from tests.support.shortcuts import command, fail, watch
from tests.watch.conftest import serving


def add_runs(count=1, **fields):
    run = {"task": NAME, "started": 1, "duration": 1, "status": "succeeded", "reason": "finished", "trigger": "request"}
    Run.objects.bulk_create(Run(**run | fields) for _ in range(count))


def found(client, column, **query):
    return [getattr(run, column) for run in client.get(url("run_changelist"), query).context["cl"].result_list]


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(
    ("start", "end", "hours"),
    [
        ("2025-10-26T02:00", "2025-10-26T04:00", [2, 1, 0]),  # the clocks go back, so two o'clock comes twice
        ("", "2025-10-26 02:45", [1, 0]),
        (" 2025-10-26 04:00 ", "", [4, 3]),
        ("2025-10-26T03:00+00:00", "2025-10-26", [4, 3]),
        ("10/26/2025 05:00", "", [4]),
    ],
)
def test_runs_from_one_local_time_to_another(boss, settings, use_tz, start, end, hours):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Europe/Madrid"
    for hour in range(5):
        add_runs(started=datetime(2025, 10, 26, hour, 30, tzinfo=UTC).timestamp(), processed=hour)
    assert found(boss, "processed", **{"from": start, "to": end}) == hours


@pytest.mark.parametrize("query", ["from=night", "to=2025-13-01", "from=2025-02-02&to=2025-02-01"])
def test_a_wrong_time_lists_nothing_and_says_why(boss, query):
    add_runs()
    page = boss.get(f"{url('run_changelist')}?{query}")
    assert re.search("Give each time as|before the start", words(page)) and not page.context["cl"].result_list


def test_host_and_release_are_columns_and_filters(boss):
    add_runs(host="old-1", release="v1"), add_runs(2000, host="web-2", release="v2")
    page = main(boss.get(url("run_changelist")))
    assert all(part in page for part in ('field-host">web-2', 'field-release">v2', "?host=web-2", "?release=v2"))
    assert found(boss, "release", host="old-1") == ["v1"] and found(boss, "host", release="v1") == ["old-1"]


def test_slices_do_not_bury_a_failure(boss):
    task(name=NAME)(fail)
    run_now(NAME), add_runs(200, status="partial", reason="budget")
    assert found(boss, "status") == found(boss, "status", task=NAME) == ["failed"]
    assert found(boss, "status", slices="shown") == found(boss, "status", status="partial") == ["partial"] * 50
    assert re.search(r"Recent runs .* Failed .* not shown here \(200\)", words(boss.get(url("taskstate_change", NAME))))


def test_a_failing_channel_is_named_with_its_answer_and_its_next_try(boss, settings):
    with serving(HOST) as receiver:
        settings.MAINTENANCE, receiver.replies = {"WEBHOOK_URL": receiver.url}, [500]
        tables.add_alert(NAME, "notice", "news")
        watch()
    alert = url("alert_change", Alert.objects.get().pk)
    for page in (url("alert_changelist"), url("taskstate_changelist"), alert):
        said = words(boss.get(page))
        assert re.search(r"channels.webhook.*500.*Next try: in \d+ s", said) and receiver.url not in said
    assert "Not delivered" in words(boss.get(alert))


@on_all_databases
def test_an_alert_leads_to_the_run_or_item_that_it_is_about(boss, troubled):
    Alert.objects.all().delete()
    task(name="sync", for_each=lambda: ["a"], alert_after=1)(fail)
    task(name="teller")(lambda run: run.notify("key", "news") or 1)
    run_now("sync"), run_now("teller"), watch()
    about = {
        "failing": url("run_change", Run.objects.get(task="sync/a").pk),
        "notice": url("run_change", Run.objects.get(task="teller").pk),
        "quarantined": f"{url('faileditem_changelist')}?task={NAME}&state=quarantined",
    }
    run_now("sync"), run_now("teller")
    links = {kind: url("alert_about", Alert.objects.get(kind=kind).pk) for kind in about}
    assert {kind: boss.get(link).url for kind, link in links.items()} == about
    assert all(link in main(boss.get(url("alert_changelist"))) for link in links.values())
    assert "/about/" not in main(staff("view_alert").get(url("alert_changelist")))
    for client in (staff("view_alert"), staff("view_run", "view_faileditem")):
        assert {client.get(link).status_code for link in links.values()} == {403}
    FailedItem.objects.all().delete()
    assert "has no failed items now" in words(boss.get(links["quarantined"], follow=True))


def test_an_empty_admins_setting_shows_as_not_configured_and_not_as_sent(boss, settings):
    settings.ADMINS = []
    tables.add_alert(NAME, "behind", "news")
    watch()
    for page in (url("alert_changelist"), url("alert_change", Alert.objects.get().pk)):
        assert re.search(r"channels.mail Not configured", words(boss.get(page)))
    assert [row.outcome for row in boss.get(url("alert_changelist")).context["cl"].result_list] == ["logged"]
    assert all(f"kind={kind}" in boss.get(url("alert_changelist")).text for kind in ("behind", "copy"))


@on_all_databases
def test_a_dismissed_alert_is_not_shown_as_delivered_and_its_channel_still_fails(boss, settings):
    with serving(HOST) as receiver:
        settings.MAINTENANCE, receiver.replies = {"WEBHOOK_URL": receiver.url}, [500]
        tables.add_alert(NAME, "notice", "news")
        watch()
    command("dismiss-alerts")
    assert "channels.webhook Failing" in words(boss.get(url("alert_changelist")))
    assert "channels.webhook Dismissed" in words(boss.get(url("alert_change", Alert.objects.get().pk)))
    pages = {each: boss.get(url("alert_changelist"), {"delivery": each}) for each in ("dismissed", "sent", "waiting")}
    assert [page.context["cl"].result_count for page in pages.values()] == [1, 0, 0]


@pytest.mark.skipif(django.VERSION < (6, 1), reason="The admin has had nonces since Django 6.1.")
def test_every_script_and_stylesheet_has_the_csp_nonce(boss, settings, troubled):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csp.ContentSecurityPolicyMiddleware"]
    templates = copy.deepcopy(settings.TEMPLATES)
    templates[0]["OPTIONS"]["context_processors"].append("django.template.context_processors.csp")
    settings.TEMPLATES = templates
    boss.handler.load_middleware()
    lists = [url(f"{model}_changelist") for model in ("taskstate", "run", "faileditem", "alert")]
    for page in (*lists, url("taskstate_change", NAME), url("taskstate_history", NAME)):
        tags = re.findall(r"<(?:script|style|link)\b[^>]*>", boss.get(page).text)
        assert tags and [tag for tag in tags if "nonce=" not in tag] == [], page
