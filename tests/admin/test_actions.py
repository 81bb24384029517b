import html
import re
import threading

import pytest
from django.contrib.admin.models import LogEntry
from django.db import OperationalError, connection
from django_q.models import OrmQ

from maintenance import task
from maintenance.models import Control, FailedItem
from tests.admin.pages import NAME, VERBS, act, everything_stored, first, hold, main, ready_for, url, words
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.marks import on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import command, endings, status

pytestmark = pytest.mark.usefixtures("troubled")


def confirm(client, question):
    """Send the question's form, as a browser without scripts would."""
    fields = {}
    for name, value in re.findall(r'name="([^"]+)" value="([^"]*)"', main(question)):
        fields.setdefault(name, []).append(html.unescape(value))
    return client.post(question.wsgi_request.get_full_path(), fields, follow=True)


@pytest.mark.parametrize("verb", VERBS)
def test_each_action_is_in_the_admins_log(verb, boss):
    ready_for(verb, boss)
    LogEntry.objects.all().delete()
    act(boss, verb)
    entry = LogEntry.objects.get()
    assert entry.get_change_message() == {"run": "Run now"}.get(verb, verb.title())
    assert (entry.user.is_superuser, entry.object_repr) == (True, f"{NAME}: 7" if "item" in VERBS[verb] else NAME)


@pytest.mark.parametrize("verb", ["unlock", "rewind", "dismiss"])
def test_a_risky_action_asks_first(verb, boss):
    ready_for(verb, boss)
    before = everything_stored()
    question = act(boss, verb, confirmed=False)
    assert everything_stored() == before
    assert 'class="success"' in main(confirm(boss, question))
    state, done = status(NAME), tables.place(NAME)["done"]
    assert {"unlock": not state["running"], "rewind": done == 0, "dismiss": not state["quarantined"]}[verb]


def test_only_the_actions_that_apply_are_offered(boss):
    def offered(name=NAME):
        return re.findall(r'/do/(\w+)/"', main(boss.get(url("taskstate_change", name))))

    task(name="job")(lambda: None)
    assert offered("job") == ["run", "pause"]
    assert offered() == ["run", "pause", "rewind"]
    hold()
    act(boss, "pause")
    assert offered() == ["run", "resume", "unlock", "rewind"]


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_run_now_runs_even_a_paused_task_on_the_background_thread(boss, settings, monkeypatch, atomic_requests):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    settings.MAINTENANCE = {"MODE": "thread"}
    ran_on, in_transaction = [], []

    def note(execute, sql, *arguments):
        if sql.startswith('UPDATE "maintenance_control"'):
            in_transaction.append(connection.in_atomic_block)
        return execute(sql, *arguments)

    task(name="job")(lambda: ran_on.append(threading.current_thread()))
    command("pause", "job")
    with connection.execute_wrapper(note):
        assert "starts in the background" in words(act(boss, "run", "job", follow=True))
    assert wait_for(lambda: endings("job")) == ["succeeded/finished"]
    assert threading.current_thread() not in ran_on
    assert in_transaction == [False]


@pytest.mark.parametrize(("mode", "heavy"), [("off", False), ("thread", True)])
def test_run_now_says_so_when_nothing_will_pick_it_up(boss, settings, mode, heavy):
    settings.MAINTENANCE = {"MODE": mode}
    task(name="job", heavy=heavy)(lambda: None)
    assert "nothing is there to pick it up" in words(act(boss, "run", "job", follow=True))
    assert Control.objects.get(name="job").forced_at > tables.state("job").force_served
    assert endings("job") == []


def test_run_now_queues_on_a_live_cluster(boss):
    tables.stamp_cluster("test")
    assert "starts in the background" in words(act(boss, "run", follow=True))
    assert OrmQ.objects.count() == 1


def test_a_refusal_is_shown_and_not_logged(boss):
    hold()
    assert "is running. Pause it" in words(act(boss, "rewind", follow=True))
    assert not LogEntry.objects.exists()


@pytest.mark.parametrize("verb", ["unlock", "retry"])
def test_a_busy_database_is_shown_and_not_logged(boss, verb):
    def busy(execute, sql, *arguments):
        if re.match(r'UPDATE "?maintenance_', sql):
            raise OperationalError("database is locked")
        return execute(sql, *arguments)

    ready_for(verb, boss)
    with connection.execute_wrapper(busy):
        assert "The database is busy" in words(act(boss, verb, follow=True))
    assert not LogEntry.objects.exists()


def test_an_unknown_task_or_action_is_not_found(boss):
    tables.create_state("shop.gone")
    assert act(boss, "run", "shop.gone").status_code == 404
    assert act(boss, "explode").status_code == 404
    assert boss.get(url("taskstate_change", "shop.never")).status_code == 404


@on_two_databases
def test_acting_on_all_of_a_filtered_list_spares_the_other_items(boss):
    FailedItem.objects.bulk_create(
        FailedItem(task="shop.other", digest=key, key=key, first_failed=1, last_failed=1) for key in "abc"
    )
    page = url("faileditem_changelist") + "?task=shop.other"
    everything = {"select_across": 1, "index": 0, "_selected_action": FailedItem.objects.latest("pk").pk}
    retried = boss.post(page + "&state=quarantined", everything | {"action": "retry"}, follow=True)
    assert "3 items will be retried" in words(retried)
    assert [item.task for item in FailedItem.objects.filter(retry_at=None)] == [NAME]
    assert "3 items were dismissed" in words(confirm(boss, boss.post(page, everything | {"action": "dismiss"})))
    assert (FailedItem.objects.get().task, Item.objects.count(), LogEntry.objects.count()) == (NAME, 10, 6)


def test_a_retry_from_the_items_page_leads_on_to_its_task(boss):
    sent = {"action": "retry", "_selected_action": first(FailedItem).pk, "then_task": NAME}
    assert boss.post(url("faileditem_changelist"), sent).url == url("taskstate_change", NAME)
