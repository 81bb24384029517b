import io
import sys
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q
from django.utils import timezone

from maintenance import Expect, run_now
from maintenance.contrib import clear_sessions, delete_older_than, run_command
from maintenance.models import Run
from tests.admin.pages import options_shown
from tests.site.shop.models import Item
from tests.support.marks import on_two_databases
from tests.support.shortcuts import command, ending, later, trigger

pytestmark = pytest.mark.usefixtures("database")


@on_two_databases
def test_only_expired_sessions_go():
    now = timezone.now()
    Session.objects.bulk_create(Session(f"key{hours}", "", now + timedelta(hours=hours)) for hours in (-2, -1, 1))
    clear_sessions()
    assert (run_now("sessions.clear_expired").processed, Session.objects.get().pk) == (2, "key1")
    later(3570)
    assert trigger("sessions.clear_expired").reason == "not_due"
    later(31)
    assert trigger("sessions.clear_expired").reason == "drained"


def test_a_session_engine_without_a_table_clears_itself(settings, tmp_path):
    settings.SESSION_ENGINE, settings.SESSION_FILE_PATH = "django.contrib.sessions.backends.file", str(tmp_path)
    clear_sessions(cron="@daily")
    assert run_now("sessions.clear_expired").status == "succeeded"
    assert options_shown("sessions.clear_expired").keys() & {"cron", "at_least_every"} == {"cron"}


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize("field", ["created", "day"])
def test_only_old_rows_that_match_go(settings, use_tz, field):
    settings.USE_TZ = use_tz
    for days, label in ((40, "old"), (40, "kept"), (20, "young")):
        moment = timezone.now() - timedelta(days=days)
        Item.objects.create(label=label, created=moment, day=moment.date())
    delete_older_than("shop.Item", field, timedelta(days=30), where=~Q(label="kept"))
    assert run_now("shop.delete_old_item").processed == 1
    assert {item.label for item in Item.objects.all()} == {"kept", "young"}


@pytest.mark.parametrize(
    ("declare", "advice"),
    [
        (lambda: delete_older_than("shop.Itme", "created", 86400), "Did you mean 'shop.Item'"),
        (lambda: delete_older_than(Item, "craeted", 86400), "Did you mean 'created'"),
        (lambda: delete_older_than(Item, "created", "30"), "timedelta"),
        (lambda: delete_older_than(Item, "created", 3650), r"timedelta\(days=3650\)"),
        (lambda: delete_older_than(Item, "created", timedelta(-1)), "not negative"),
        (lambda: delete_older_than(Item, "created", timedelta(1), where=Q(lable="")), "'lable'"),
        (lambda: delete_older_than(Item, "created", timedelta(1), where={"label": ""}), "must be a Q object"),
        (lambda: run_command("cd /srv && python manage.py chatter"), "up to and including manage.py"),
        (lambda: run_command("chatter >/dev/null 2>&1"), "no shell to read '>'"),
        (lambda: run_command("chatter --end $END"), "no shell"),
        (lambda: run_command("chatter --end 'well"), "No closing quotation"),
        (lambda: run_command("chatter --settings=other"), "Remove --settings"),
        (lambda: run_command("chatter --end", None), "environment variable"),
        (lambda: run_command("chatter", end="well"), "add --end to the string"),
        (lambda: run_command("chatter", expect=Expect(at_least=1)), "reports no count"),
        (lambda: run_command("clearsesions"), "Did you mean 'clearsessions'"),
        (lambda: run_command("chatter", probability=5), "test_ready_made.py"),
    ],
)
def test_a_wrong_line_fails_at_start_up(declare, advice):
    with pytest.raises(ImproperlyConfigured, match=advice):
        declare()


@pytest.mark.parametrize(
    ("end", "expected", "error"),
    [
        ("well", "succeeded/finished", ""),
        ("0", "succeeded/finished", ""),
        ("3", "failed/exception", "chatter exited with 3. last words"),
        ("error", "failed/exception", "CommandError: it went wrong"),
    ],
)
def test_a_commands_output_is_kept_and_its_exit_decides(capsys, end, expected, error):
    run_command(f"chatter --end {end}")
    result = run_now("command.chatter")
    assert (ending(result), result.error) == (expected, error)
    assert Run.objects.get().output.startswith("through stdout\nthrough print\n")
    assert capsys.readouterr().out == "from another thread\n"
    assert "through print" in command("status", "command.chatter").out


def test_a_command_that_prompts_fails_at_once_and_leaves_the_real_input_alone(monkeypatch):
    monkeypatch.setattr("sys.stdin", typed := io.StringIO("yes\n"))
    Item.objects.create()
    run_command("flush")
    assert "Type 'yes' to continue" in (error := run_now("command.flush").error) and "--no-input" in error
    assert (sys.stdin, typed.read(), Item.objects.count()) == (typed, "yes\n", 1)


def test_quoted_shell_characters_reach_the_command():
    run_command("shell --command 'print(2 > 1); print(\"$\")'")
    run_now("command.shell")
    assert Run.objects.get().output.endswith("True\n$\n")
