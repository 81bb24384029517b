import json
import re

import pytest
from django.contrib.admin.models import LogEntry

import maintenance.admin
from maintenance import Batch, Expect, Feed, run_now, task
from maintenance.models import Alert, Control, FailedItem, Run, TaskState
from tests.admin.pages import NAME, VERBS, VIEW, act, badges, every_page, first, hold, main, staff, url, words
from tests.site.shop.models import PairKey, TextKey, UuidKey
from tests.support import tables
from tests.support.clock import now
from tests.support.marks import on_two_databases
from tests.support.shortcuts import command, fail, later, statements, status, trigger

MARKUP = '"><script>alert(1)</script>'


def task_page(client, name=NAME):
    return words(client.get(url("taskstate_change", name)))


def test_the_task_list_puts_problems_first_and_tasks_without_code_last(boss, troubled):
    task(name="a.fine")(lambda: 1)
    task(name="b.new")(lambda: 1)
    task(name="z.failing", alert_after=1)(fail)
    run_now("a.fine"), run_now("z.failing"), tables.create_state("a.gone")
    response = boss.get(url("taskstate_changelist"))
    listed = re.findall(r'/change/">([^<]+)</a>.*?mt-badge[^>]*>([^<]+)', main(response), re.S)
    assert listed == [
        ("z.failing", "Failing"),
        (NAME, "Items quarantined"),
        ("b.new", "Never run"),
        ("maintenance.watchdog", "Never run"),
        ("a.fine", "OK"),
        ("a.gone", "Removed from the code"),
    ]
    assert "3% of requests, at least hourly" in words(response)
    assert "The error in its last run was: ValueError: boom" in words(response)
    assert "The site's code no longer has this task" in task_page(boss, "a.gone")


def test_the_small_chart_covers_the_last_day_and_says_so_in_words(boss):
    task(name="job")(fail)
    run_now("job")
    later(25 * 3600)
    run_now("job"), run_now("job")
    content = main(boss.get(url("taskstate_changelist")))
    assert "Runs in the last 24 hours: 2. Failed: 2." in content
    assert re.search(r'class="mt-failures" d="M\d+ 19h3v\d', content)


def test_the_task_list_shows_each_cluster_and_the_watchdog(boss):
    def said():
        return words(boss.get(url("taskstate_changelist")))

    assert re.search(r"Redis Not configured .* Queue workers \(test\) Not seen yet Alerts Waiting", said())
    tables.stamp_cluster("test"), run_now("maintenance.watchdog")
    assert re.search(r"Queue workers \(test\) Up .* Alerts OK", said())
    later(300)
    assert re.search(r"Queue workers \(test\) Down Last seen 5 min ago.* have stopped", said())


def test_the_task_list_makes_the_same_queries_for_5_tasks_or_500_and_none_on_history(boss):
    def queries(numbers):
        names = [f"job{number}" for number in numbers]
        for name in names:
            task(name=name)(fail)
        command("sync")
        with statements() as seen:
            assert names[-1] in main(boss.get(url("taskstate_changelist")))
        return seen

    few, many = queries(range(5)), queries(range(5, 500))
    assert len(few) == len(many) <= 12  # the session, the user, the report's five, the banner's and the list's four
    assert not [sql for sql in many if Run._meta.db_table in sql]


@on_two_databases
def test_a_task_page_says_what_it_is_and_how_it_is_doing(boss, troubled):
    hold()
    said = task_page(boss)
    for expected in (
        "Mends each item.",
        "Running on web-1 (process 412), for 5 min so far.",
        "1 item failed and was set aside",
        "4 of about 10 items done. About",
        "What started its runs Manual request 2",
        "max_attempts 1",
        "7 ValueError: item 7 is broken Quarantined",
        "Traceback (most recent call last)",
    ):
        assert expected in said
    assert '<progress value="4" max="10"' in main(boss.get(url("taskstate_change", NAME)))


def test_a_task_page_says_why_it_is_not_running(boss):
    task(name="resting", probability=0.1, cooldown=600)(lambda: 1)
    task(name="backing", probability=0.1)(fail)
    task(name="heavy", heavy=True)(fail)
    task(name="quiet", probability=0.1, paths=["^/shop/"], timeout=None, expect=Expect(at_least=2, check=fail))(fail)
    run_now("resting"), run_now("backing")
    assert "It is taking its usual break between runs" in task_page(boss, "resting")
    assert "It is waiting after a failure" in task_page(boss, "backing")
    assert "It needs a queue worker" in task_page(boss, "heavy")
    assert re.search(
        r"Runs on about 10% of requests to certain pages.*\^/shop/.*timeout None.*at_least=2, check=fail",
        task_page(boss, "quiet"),
    )


def test_the_true_reason_with_mode_off_a_false_condition_and_a_killed_holder(boss, settings):
    task(name="dice", probability=0.1)(fail)
    task(name="unwanted", probability=0.1, when=lambda: False)(fail)
    task(name="killed", lease=600)(fail)
    trigger("unwanted", won=True), hold("killed"), later(10)
    assert re.search(
        "is met. At the last check, 1. s ago, it was not.* Last success never", task_page(boss, "unwanted")
    )
    assert re.search("may have been killed. The last sign of life was 5 min ago.*in 5 min", task_page(boss, "killed"))
    settings.MAINTENANCE = {"MODE": "off"}
    said = words(boss.get(url("taskstate_changelist")))
    assert 'start no tasks, because the setting MODE is "off"' in said and "Not responding no reply" in said
    assert "Runs on about" not in said


def test_the_time_left_takes_in_the_wait_and_is_unknown_while_paused(boss, troubled):
    TaskState.objects.update(cooldown_until=now() + 1800)
    assert "4 of about 10 items done. About 30 min left." in task_page(boss)
    assert "4 of about 10 items done, about 30 min left" in command("status").out
    command("pause", NAME)
    assert "4 of about 10 items done. When does it run next?" in task_page(boss)


def test_backticks_in_an_error_are_kept(boss):
    @task(name="job", alert_after=1)
    def job():
        raise ValueError("no column `name`")

    run_now("job")
    assert "no column `name`" in words(boss.get(url("taskstate_changelist")))


def test_failures_that_differ_only_in_ids_have_one_cause(boss):
    errors = [KeyError("order 1"), OSError("disk full"), KeyError("order 9f3a")]

    @task(name="job")
    def job():
        raise errors.pop(0)

    run_now("job"), run_now("job"), run_now("job")
    assert re.search("Latest KeyError: 'order 9f3a' 2 .* OSError: disk full 1", task_page(boss, "job"))


@on_two_databases
def test_the_lists_filter_and_search(boss, troubled):
    task(name="job")(fail)
    run_now("job")
    tables.add_alert("", "redis_down", "Redis is unreachable.")
    Alert.objects.filter(task="").update(delivered=1)
    for model, query, expected in [
        ("run", "status=failed", ["job", NAME]),
        ("run", f"task={NAME}&trigger=manual", [NAME, NAME]),
        ("run", "trigger=request", []),
        ("run", "q=boom", ["job"]),
        ("faileditem", "state=quarantined&q=broken", [NAME]),
        ("faileditem", "state=retrying", []),
        ("faileditem", "state=misspelt", []),
        ("alert", "kind=redis_down&q=unreachable", [""]),
        ("alert", "delivery=waiting", [NAME]),
    ]:
        found = boss.get(f"{url(f'{model}_changelist')}?{query}").context["cl"].result_list
        assert [row.task for row in found] == expected, query


def test_every_query_of_the_runs_list_on_history_is_bounded(boss, troubled):
    run = {"task": NAME, "started": 1, "duration": 1, "status": "succeeded", "reason": "finished", "trigger": "request"}
    Run.objects.bulk_create(Run(**run) for _ in range(5010))
    with statements() as seen:
        assert "Only the newest 5,000 are listed" in words(boss.get(url("run_changelist"), {"_facets": "True"}))
    assert {" LIMIT " in sql for sql in seen if Run._meta.db_table in sql} == {True}


@pytest.mark.parametrize(
    ("model", "key", "has_page"),
    [(TextKey, {"id": "a/b_2F ñ?"}, True), (UuidKey, {}, False), (PairKey, {"shelf": 1, "code": "a"}, False)],
)
def test_a_failed_item_links_to_its_object_where_that_has_a_page(boss, model, key, has_page):
    @task(name="job")
    class Job(Batch):
        def items(self):
            return model.objects.all()

        def process(self, item):
            fail()

    row = model.objects.create(**key)
    run_now("job")
    links = re.findall(r'href="(/admin/shop/[^"]+)"', main(boss.get(url("faileditem_change", first(FailedItem).pk))))
    assert [boss.get(link).context["original"] for link in links] == ([row] if has_page else [])


def test_markup_stays_text_and_tracebacks_hold_no_local_variables(boss):
    @task(name=NAME, alert_after=1)
    class Mend(Feed):
        __doc__ = MARKUP

        def fetch(self, after):
            return [] if after else [{"id": MARKUP}]

        def key(self, item):
            return item["id"]

        def process(self, item):
            self.run.report(**{MARKUP: 1})
            password = "".join(["hunter", "two"])
            raise ValueError(f"{MARKUP} `{MARKUP}`", len(password))

    run_now(NAME)
    tables.add_alert(NAME, MARKUP, f"{MARKUP} `{MARKUP}`")
    Run.objects.update(output=MARKUP, host=MARKUP, trigger=MARKUP, traceback=first(FailedItem).traceback)
    question = {"action": "dismiss", "_selected_action": first(FailedItem).pk, MARKUP: MARKUP}
    for response in [*map(boss.get, every_page()), boss.post(url("faileditem_changelist"), question)]:
        content = response.content.decode()
        assert "&lt;script&gt;alert(1)" in content
        assert "<script>alert" not in content
        assert "huntertwo" not in content
    assert "len(password)" in task_page(boss)


def test_no_page_has_inline_styles_or_scripts_or_outside_assets(boss, troubled):
    for response in [*map(boss.get, every_page()), act(boss, "rewind", confirmed=False)]:
        content = response.content.decode()
        assert "maintenance/admin.css" in content
        assert not re.search(r'<style|\s(style|on\w+)="|<script(?![^>]*\ssrc=)|(src|href)="(https?:)?//', content)


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_the_pages_open_while_redis_is_down_or_frozen(boss, troubled, redis, fault):
    assert "Redis Up" in words(boss.get(url("taskstate_changelist")))
    getattr(redis, fault)()
    said = [words(boss.get(page)) for page in every_page()]
    assert re.search("Redis Down .* Redis is unreachable", said[0])


@pytest.mark.parametrize("name", ["shop.a_b-c:d", "tienda.señal", "清理", "job_3A_5F", "add"])
def test_any_valid_name_has_a_page_with_working_buttons(boss, name):
    task(name=name)(fail)
    link = re.search(f'href="([^"]+)">{re.escape(name)}<', main(boss.get(url("taskstate_changelist"))))[1]
    button = re.search(r'formaction="([^"]+/pause/)"', main(boss.get(link)))[1]
    assert boss.post(button).url == link == LogEntry.objects.get().get_admin_url()
    assert Control.objects.get(name=name).paused
    assert "Pause" in words(boss.get(url("taskstate_history", name)))


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_are_local_with_or_without_use_tz(boss, troubled, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    Run.objects.update(started=1_700_000_000)
    assert {boss.get(page).status_code for page in every_page()} == {200}
    assert "2023-11-15 07:13:20 JST" in words(boss.get(url("run_change", first(Run).pk)))


def test_a_locale_does_not_reach_the_numbers_that_the_browser_reads(boss, troubled, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    FailedItem.objects.update(id=12345)
    progress = json.loads(tables.state(NAME).progress) | {"total": 3000}
    progress["counts"]["done"] = 1500
    TaskState.objects.filter(name=NAME).update(progress=json.dumps(progress))
    assert '<progress value="1500" max="3000"' in main(boss.get(url("taskstate_change", NAME)))
    assert 'name="_selected_action" value="12345"' in main(boss.get(url("faileditem_change", 12345)))


@pytest.mark.urls("tests.admin.urls")
def test_a_custom_site_keeps_every_link_and_action_to_itself(boss, troubled):
    for page in every_page("operations"):
        content = boss.get(page).content.decode()
        assert NAME in content
        assert '"/admin/' not in content
    for verb in VERBS:
        assert act(boss, verb, site="operations").url.startswith("/operations/")


def test_registering_a_site_again_changes_nothing():
    from tests.admin.urls import operations

    before = operations.get_model_admin(Run)
    maintenance.admin.register(operations)
    assert operations.get_model_admin(Run) is before


class Replica:
    def db_for_read(self, model, **hints):
        return "other" if model._meta.app_label == "maintenance" else None


def test_the_pages_never_read_a_replica(boss, troubled, other_database, settings):
    settings.DATABASE_ROUTERS = [Replica()]
    command("pause", NAME)
    for page in every_page():
        assert f">{NAME}<" in main(boss.get(page))
    assert "Paused" in task_page(boss)
    assert "1 item was dismissed" in words(act(boss, "dismiss", follow=True))


@pytest.mark.parametrize("seconds", [10, 400], ids=["silent", "lapsed"])
def test_a_run_that_has_stopped_responding_is_not_green(boss, seconds):
    task(name="job", lease=600)(lambda: 1)
    run_now("job"), hold("job"), later(seconds)
    assert badges(boss.get(url("taskstate_changelist"), {"health": "unwell"})) == [("warn", "Not responding")]
    assert "If it has died, the task unlocks itself" in task_page(boss, "job")
    assert "\njob: " in command("status").out
    assert command("status", "job").out.startswith("job: Not responding") and status("job")["health"] == "ok"


def test_the_advice_on_quarantined_items_names_the_list_only_to_those_who_may_retry(boss, troubled):
    assert "Fix the cause, then open “Failed items”, select" in task_page(boss)
    assert f"Fix the cause, then run `python manage.py maintenance retry {NAME}`" in task_page(staff(*VIEW))
