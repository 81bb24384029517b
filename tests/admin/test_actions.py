import re
import threading

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.db import OperationalError, connection
from django.db.models import F
from django_q.models import OrmQ

from maintenance import run_now, task
from maintenance.models import Control, FailedItem, TaskState
from maintenance.testing import run_task
from tests.admin.pages import (
    NAME,
    VERBS,
    act,
    confirm,
    everything_stored,
    first,
    hold,
    main,
    ready_for,
    staff,
    url,
    words,
)
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.marks import on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import command, endings, status

pytestmark = pytest.mark.usefixtures("troubled")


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
    state, done = status(NAME), tables.progress(NAME)["done"]
    assert {"unlock": not state["running"], "rewind": done == 0, "dismiss": not state["quarantined"]}[verb]


def test_only_the_actions_that_apply_are_offered(boss):
    def offered(name=NAME):
        return re.findall(r'/do/(\w+)/"', main(boss.get(url("taskstate_change", name))))

    task(name="job")(lambda: None)
    assert offered("job") == ["run", "pause"]
    assert offered() == ["run", "pause", "rewind", "cancel"]
    act(boss, "pause")
    assert offered() == ["run", "resume", "rewind", "cancel"]
    hold()
    assert offered() == ["run", "pause", "resume", "unlock", "cancel"]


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


def test_run_now_during_a_run_says_so_and_asks(boss):
    hold()
    before = everything_stored()
    question = act(boss, "run", confirmed=False)
    assert "already running" in words(question) and everything_stored() == before
    confirm(boss, question)
    assert Control.objects.get(name=NAME).forced_at


def test_an_unlock_holds_only_for_the_run_that_it_named(boss):
    hold()
    question = act(boss, "unlock", confirmed=False)
    assert "web-1 (process 412)" in words(question)
    TaskState.objects.update(fence=F("fence") + 2)
    before = everything_stored()
    assert "nothing was unlocked" in words(confirm(boss, question))
    assert everything_stored() == before


@pytest.mark.parametrize("verb", ["cancel", "rewind"])
def test_a_question_about_a_pass_holds_only_for_that_pass(boss, verb):
    question = act(boss, verb, confirmed=False)
    run_now(NAME), run_task(NAME, interrupt_after=2)
    assert "nothing was done" in words(confirm(boss, question))
    assert (tables.progress(NAME)["open"], tables.progress(NAME)["done"]) == (True, 2)


def test_cancel_ends_the_open_pass(boss):
    assert "It was cancelled" in words(confirm(boss, act(boss, "cancel", confirmed=False)))
    assert not tables.progress(NAME)["open"]


@pytest.mark.parametrize("verb", ["pause", "dismiss"])
def test_an_action_after_the_sign_in_has_expired_says_that_nothing_was_done(boss, verb):
    user = User.objects.get()
    user.set_password("secret"), user.save()
    sign_in = act(boss, verb).url
    page = boss.post(sign_in, {"username": user.username, "password": "secret"}, follow=True)
    assert words(page).count("Nothing was done") == 1
    assert page.wsgi_request.get_full_path() in (url("taskstate_change", NAME), url("faileditem_changelist"))
    assert not LogEntry.objects.exists()


def test_a_retry_that_cannot_run_says_why_and_so_does_the_list(boss):
    act(boss, "pause")
    page = act(boss, "retry", follow=True)
    assert "will not run yet. Someone paused it" in words(page) and "once its task is resumed" in words(page)
    FailedItem.objects.update(task="shop.gone")
    page = act(boss, "retry", follow=True)
    assert "nothing will retry them" in words(page) and "never: its task was removed" in words(page)
    assert 'class="success"' not in main(page)


def test_retrying_nothing_is_a_warning(boss):
    page = boss.post(url("faileditem_changelist"), {"action": "retry", "_selected_action": 10**9}, follow=True)
    assert re.search('class="warning">0 items', main(page))


def test_a_tasks_log_says_who_retried_or_dismissed_what(boss):
    act(boss, "pause"), act(boss, "retry"), act(boss, "dismiss")
    log = url("taskstate_history", NAME)
    assert re.search("user-0 Dismiss item 7 .* user-0 Retry item 7 .* user-0 Pause", words(boss.get(log)))
    assert "item 7" not in words(staff("view_taskstate").get(log))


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
