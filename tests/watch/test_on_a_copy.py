"""What a copy of production does, and what it leaves undone until it is adopted."""

import pytest
from django.contrib.admin.models import LogEntry
from django.utils.module_loading import import_string

from maintenance import Batch, nudge, run_now, task
from maintenance.models import Alert, Run
from tests.admin.pages import VIEW, act, confirm, staff, url, words
from tests.site.shop.models import Item
from tests.support import internals, tables
from tests.support.copying import STAGING
from tests.support.marks import on_all_databases, on_two_databases
from tests.support.shortcuts import alerts, command, ending, later, live_through, make_items, status, trigger, watch
from tests.support.traffic import later_for_all, settle, visit

HELD = "This site is a copy of production, where tasks run only when someone starts them by hand"


@pytest.fixture
def ran(copier):
    """The runs of two tasks, on a production site that has been recorded."""
    seen = []
    task(name="job", probability=1, cooldown=0, at_least_every=60)(lambda: seen.append("job"))
    task(name="each", for_each=lambda: ["a", "b"], at_least_every=60)(lambda run: seen.append(run.subject))
    watch()
    return seen


def become_a_copy(copier):
    copier.use(copier.dump(), **STAGING)


@on_all_databases
@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_requests_and_nudges_start_nothing_until_it_is_adopted(copier, ran, client, settings, receiver, mode):
    become_a_copy(copier)
    settings.MAINTENANCE = {"MODE": mode, "WEBHOOK_URL": receiver.url}
    for _ in range(3):
        later_for_all(70)
        nudge("job")
        visit(client, 10)
    assert (ran, alerts()) == ([], [("", "copy")])
    assert len(receiver.texts) == 1 and "maintenance adopt" in receiver.texts[0]
    assert command("adopt").code == 0
    later_for_all(6)
    visit(client, 3)
    assert set(ran) == {"job", "a", "b"}
    assert command("adopt", "--json").json == {"changed": False}


def test_sweeps_queue_nothing_and_inherited_messages_run_nothing(copier, ran):
    from django_q.models import OrmQ

    become_a_copy(copier)
    later(120)
    import_string("maintenance.triggers.cluster.sweep")("test")
    assert [message.args() for message in OrmQ.objects.all()] == [("maintenance.watchdog",)]
    for name in ("job", "each"):
        import_string("maintenance.triggers.cluster.work")(name)
    assert (ran, OrmQ.objects.count()) == ([], 1)


def test_the_command_runs_only_what_is_forced_by_name(copier, ran):
    become_a_copy(copier)
    later(120)
    for arguments in (["--due"], ["--all"], ["--due", "job"]):
        said = command("run", *arguments, "--json")
        assert {"name": "job", "status": "skipped", "reason": "copy"}.items() <= next(
            row for row in said.json if row["name"] == "job"
        ).items()
        assert (said.code, "maintenance adopt" in said.err) == (0, arguments == ["--all"])
    assert "job: would be skipped (this site is a copy)" in command("run", "--all", "--dry-run").out
    command("run", "--all", "--queue")
    assert (ending(trigger("job")), ran) == ("skipped/copy", [])
    assert command("run", "job", "each/a").code == 0 and run_now("job").status == "succeeded"
    assert ran == ["job", "a", "job"]


@on_all_databases
def test_inherited_requests_wait_and_those_made_on_the_copy_are_served_once(copier, ran):
    run_now("each")
    for name in ("job", "each", "each/a"):
        command("run", name, "--queue")
    ran.clear()
    become_a_copy(copier)

    def served():
        ran.clear()
        for name in ("job", "each") * 2:
            trigger(name, "schedule", budget=30)
        return sorted(ran)

    later(120)
    boss = staff(is_superuser=True)
    act(boss, "run", "each/b")
    assert served() == ["b"]
    assert HELD in status("job")["why"]
    command("run", "job", "--queue")
    assert "Someone has asked for a run" in status("job")["why"]
    assert served() == ["job"]
    act(boss, "run", "each")
    assert (served(), served()) == (["a", "b"], [])


def test_run_now_in_the_admin_takes_a_batch_to_its_end_and_no_further(copier, ran, settings, client):
    @task(name="mend", at_least_every=60, budget=0.001, cooldown=0, probability=1)
    class Mend(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            ran.append(item.pk)

    make_items(5)
    become_a_copy(copier)
    settings.MAINTENANCE = {"MODE": "thread"}
    visit(client)
    act(staff(is_superuser=True), "run", "mend")
    settle()
    for _ in range(10):
        later_for_all(61)
        visit(client, 2)
    assert ran == [1, 2, 3, 4, 5]


@on_two_databases
def test_it_sends_its_own_alerts_but_no_ping_and_nothing_inherited(copier, ran, settings, receiver, second_receiver):
    task(name="news")(lambda run: run.notify("key", "Said on the copy."))
    tables.add_alert("job", "failing", "Production is failing.")
    become_a_copy(copier)
    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url, "PING_URL": second_receiver.url}
    command("run", "news")
    live_through(3600, 600)
    assert [text[:17] for text in receiver.texts] == ["This site looks l", "Said on the copy."]
    assert "skipped: this site is a copy" in command("test-alert").out
    assert second_receiver.calls == 0
    assert [row["health"] for row in command("check", "--json").json] == ["copy"]
    command("adopt")
    assert "overdue" not in command("check").out, "time spent held is not lateness"
    live_through(60)
    assert "Production is failing." in receiver.texts and second_receiver.calls == 1


@on_all_databases
def test_processes_that_find_out_together_raise_one_alert(copier, ran, site):
    become_a_copy(copier)
    forks = [site.fork(lambda: ending(trigger("job", won=True))) for _ in range(5)]
    assert [fork.result() for fork in forks] == ["skipped/copy"] * 5
    copier.use(copier.other_address(), SECRET_KEY="the copy's worker")
    assert (ending(trigger("job", won=True)), alerts()) == ("skipped/copy", [("", "copy")])


def test_status_and_the_probes_say_so_before_any_trigger(copier, ran, client, settings):
    run_now("each")
    become_a_copy(copier)
    settings.MAINTENANCE = {"PROBE_TOKEN": "t" * 32}
    later(7200)
    health = client.get("/probes/health/", headers={"Authorization": f"Bearer {'t' * 32}"})
    assert (health.status_code, health.json()["site"]) == (503, ["copy"])
    assert set(health.json()["tasks"]) <= {"maintenance.watchdog"}, "a held task is not overdue"
    assert command("check").code == 1 and "maintenance adopt" in command("status").out
    assert all(HELD in status(name)["why"] for name in ("job", "each", "each/a"))


def test_each_admin_page_has_the_banner_and_adopting_needs_permission_and_confirmation(copier, ran):
    run_now("job")
    adopt, boss = url("taskstate_adopt"), staff(*VIEW, "pause_task")
    assert "looks like a copy" not in words(boss.get(url("taskstate_changelist")))
    become_a_copy(copier)
    trigger("job")
    viewer, boss = staff(*VIEW, "run_task"), staff(*VIEW, "pause_task")
    pages = [url(f"{model}_changelist") for model in ("taskstate", "run", "faileditem", "alert")]
    pages += [url("taskstate_change", "job"), url("run_change", Run.objects.latest("pk").pk)]
    for page in [*pages, url("alert_change", Alert.objects.get().pk)]:
        assert "looks like a copy" in words(viewer.get(page)) and "Adopt…" not in words(viewer.get(page))
        assert "Adopt…" in words(boss.get(page))
    assert viewer.post(adopt, {"confirmed": "yes"}).status_code == 403
    assert boss.get(adopt, {"confirmed": "yes"}).status_code == 302
    question = boss.post(adopt)
    assert "mail to real people" in words(question) and ending(trigger("job", won=True)) == "skipped/copy"
    assert "looks like a copy" not in words(confirm(boss, question))
    assert trigger("job", won=True).status == "succeeded"
    assert "not a copy" in confirm(boss, question).content.decode()
    assert [entry.change_message for entry in LogEntry.objects.all()] == ["Adopt this copy as the real site"]


@pytest.mark.slow
@on_two_databases
def test_a_real_server_stops_when_production_is_restored_under_it(copier, site):
    site.tasks('task(name="job", probability=1, cooldown=0.1)(lambda: journal.write("ran"))')
    watch()
    copier.use(staging := copier.dump(), **STAGING)
    site.settings = STAGING | {"ALLOWED_HOSTS": ["staging.example", "127.0.0.1"]}
    assert site.manage("maintenance", "adopt").returncode == 0
    site.serve()
    site.visit_until(lambda: site.journal.read("ran"))
    copier.restore(copier.original, staging)
    internals.forget_process_memory()
    site.visit_until(lambda: Alert.objects.filter(kind="copy").exclude(delivered=None).exists())
    before = len(site.journal.read("ran"))
    for _ in range(40):
        site.get()
    assert len(site.journal.read("ran")) == before
