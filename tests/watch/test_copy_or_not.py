"""Which sites count as copies of production. To stop the real site is as much a fault as to let a copy run."""

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from maintenance import run_now, task
from maintenance.models import KeyValue
from maintenance.testing import dice, run_due
from tests.support.copying import LAPTOP, STAGING, WORKER
from tests.support.marks import on_all_databases, on_postgresql
from tests.support.shortcuts import alerts, command, ending, later, trigger

DAY = 86400
on_servers = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)


@pytest.fixture(autouse=True)
def job(copier):
    task(name="job", probability=1, cooldown=0, at_least_every=60)(lambda: None)


def runs():
    found = ending(trigger("job", won=True))
    assert found in ("succeeded/finished", "skipped/copy")
    return found == "succeeded/finished"


def record():
    return list(KeyValue.objects.filter(kind="site").values_list("value", flat=True))


@on_all_databases
@pytest.mark.parametrize(
    "other", [{"SECRET_KEY": "other"}, {"ALLOWED_HOSTS": ["staging.example", "localhost"]}, {"DEBUG": True}], ids=str
)
def test_another_database_with_one_other_setting_is_a_copy(copier, other):
    assert runs()
    recorded = record()
    copier.use(copier.dump(), **other)
    assert not runs() and not runs()
    assert (record(), alerts()) == (recorded, [("", "copy")])
    assert next(iter(other)) in command("check").out
    copier.use(copier.original)
    assert runs() and alerts() == []


@pytest.mark.parametrize(
    ("before", "after", "is_copy"),
    [
        (["*"], ["*"], False),
        (["*"], ["localhost"], False),
        (["shop.example"], ["SHOP.example.", "new.example"], False),
        (["shop.example", "10.0.0.1"], ["shop.example", "10.0.0.2"], False),
        (["shop.example", "10.0.0.1"], ["staging.example", "10.0.0.1"], True),
        (["shop.example", "*", "127.0.0.1", "[::1]"], ["staging.example", "*", "127.0.0.1", "[::1]"], True),
        (["shop.example", ".localhost"], [".localhost"], True),
        (["203.0.113.1"], ["203.0.113.2"], True),
        (["*"], ["staging.example"], True),
    ],
)
def test_which_hosts_tell_sites_apart(copier, before, after, is_copy):
    copier.use(ALLOWED_HOSTS=before)
    assert runs()
    copier.use(copier.dump(), ALLOWED_HOSTS=after)
    assert runs() != is_copy


@pytest.mark.slow
@on_servers
def test_a_restore_under_the_same_name_on_another_server_is_a_copy(copier):
    assert runs()
    copier.use(copier.dump(server=copier.new_server(), name="site"), **STAGING)
    assert not runs()


@pytest.mark.slow
@on_postgresql
def test_another_server_at_the_very_same_address_is_a_copy(copier):
    """Both production and a laptop may call their server "db"."""
    first, second = copier.new_server(), copier.new_server()
    copier.use(production := copier.dump(server=first, name="site"))
    assert runs()
    copier.dump(server=second, name="site")
    first.stop(), second.stop()
    second.port = first.port
    second.start()
    copier.use(production, **LAPTOP)
    assert not runs()


@pytest.mark.slow
@on_all_databases
def test_a_snapshot_is_a_copy_for_staging_and_a_failover_for_production(copier):
    assert runs()
    copier.use(copier.snapshot(), **STAGING)
    assert not runs()
    copier.use()
    assert runs() and alerts() == [("", "copy"), ("", "recovered")]
    copier.use(SECRET_KEY="rotated after the failover")
    assert runs()
    copier.restore(copier.config, copier.original)
    copier.use(copier.original, **STAGING)
    assert not runs(), "the old primary is now only a staging server"


def test_an_sqlite_file_at_the_same_path_on_another_machine_is_a_copy(copier, monkeypatch):
    copier.use(production := copier.dump())
    assert runs()
    monkeypatch.setattr("socket.gethostname", lambda: "new-container")
    copier.use(SECRET_KEY="rotated in a deploy")
    assert runs(), "a new container has mounted the same file"
    monkeypatch.setattr("socket.gethostname", lambda: "laptop")
    copier.snapshot()
    (copier.folder / "snapshot.sqlite3").replace(production["NAME"])
    copier.use(**LAPTOP)
    assert not runs()


@on_all_databases
@pytest.mark.parametrize("adopted", [False, True])
def test_a_copy_of_a_copy_is_held_and_has_an_alert_of_its_own(copier, adopted):
    assert runs()
    copier.use(copier.dump(), **STAGING)
    assert not runs()
    if adopted:
        command("adopt")
    copier.use(copier.dump(), **LAPTOP if adopted else STAGING)
    assert not runs() and not runs()
    assert alerts().count(("", "copy")) == 2


@on_all_databases
def test_a_restore_over_a_running_staging_site_is_noticed(copier):
    assert runs()
    copier.use(staging := copier.dump(), **STAGING)
    assert command("adopt", "--json").json == {"changed": True} and runs()
    copier.restore(copier.original, staging)
    assert not runs() and alerts() == [("", "copy")]


@on_all_databases
def test_a_database_that_moves_after_a_rotation_or_before_one_stops_nothing(copier):
    assert runs()
    copier.use(SECRET_KEY="March", ALLOWED_HOSTS=["renamed.example"])
    assert runs()
    later(200 * DAY)
    copier.use(copier.dump(), SECRET_KEY="March", ALLOWED_HOSTS=["renamed.example"])
    assert runs()
    copier.use(SECRET_KEY="November")
    assert runs() and alerts() == []
    copier.use(copier.dump(), **STAGING)
    assert not runs()


@on_all_databases
def test_a_move_and_a_rotation_with_fallbacks_may_share_one_rolling_deploy(copier):
    assert runs()
    moved, written = copier.dump(), []
    for _ in range(3):
        for settings in ({"SECRET_KEY": "new", "SECRET_KEY_FALLBACKS": ["older", "production"]}, {}):
            copier.use(moved, **settings)
            assert runs()
        written.append(record())
    assert written[0] == written[2], "processes that take turns do not rewrite the record"
    copier.use(copier.dump(), SECRET_KEY="new")
    assert runs() and alerts() == []


@on_all_databases
def test_a_restore_of_productions_own_backup_with_a_new_key_stops_nothing(copier):
    copier.use(production := copier.dump())
    assert runs()
    copier.restore(copier.dump(), production)
    copier.use(SECRET_KEY="after a breach")
    assert runs()


@on_all_databases
@pytest.mark.parametrize("order", [({}, WORKER), (WORKER, {})], ids=["web first", "worker first"])
def test_a_worker_with_other_settings_and_another_address_is_the_real_site(copier, order):
    for settings, config in zip(order, (copier.config, copier.other_address()), strict=True):
        copier.use(config, **settings)
        assert runs()
    for settings in order:
        copier.use(copier.dump(copier.original), **settings)
        assert runs() and alerts() == [], "whichever of them reaches a new database first"


@pytest.mark.slow
@on_servers
def test_a_worker_at_a_second_address_is_still_known_after_the_server_restarts(copier):
    assert runs()
    copier.use(copier.other_address(), **WORKER, DEBUG=True)
    assert runs()
    copier.use(copier.original)
    assert runs()
    copier.restart()
    copier.use(copier.other_address(), **WORKER, DEBUG=True)
    assert runs() and alerts() == []


def test_a_laptop_that_once_used_the_real_database_does_not_vouch_for_a_copy(copier):
    for settings in ({}, LAPTOP, {}):
        copier.use(**settings)
        assert runs()
    copier.use(copier.dump(), **LAPTOP)
    assert not runs()


def test_a_site_that_turns_debug_on_can_still_move(copier):
    for debug in (False, True, False, True):
        copier.use(DEBUG=debug)
        assert runs()
    later(DAY)
    assert runs()
    copier.use(copier.dump(), DEBUG=True)
    assert runs()


def test_an_old_key_is_forgotten_after_a_month_of_use_but_not_by_downtime(copier):
    assert runs()
    copier.use(SECRET_KEY="new")
    later(300 * DAY)
    assert runs()
    early = copier.dump()
    for _ in range(31):
        later(DAY)
        assert runs()
    copier.use(copier.dump())
    assert not runs()
    copier.use(early)
    assert runs()


@on_all_databases
def test_only_an_automatic_run_records_the_site(copier):
    """A database that release 0.2 wrote has no record either."""
    copier.use(copier.other_address(), **LAPTOP)
    copier.settings.MAINTENANCE = {"MODE": "thread"}
    call_command("migrate", verbosity=0)
    for verb in (["sync"], ["check"], ["status"], ["run", "job"], ["run", "--all", "--dry-run"]):
        assert command(*verb).code == 0
    assert run_now("job").status == "succeeded" and record() == []
    copier.use(copier.original)
    assert runs()
    recorded = record()
    assert "production" not in recorded[0]
    copier.use(**LAPTOP)
    call_command("migrate", verbosity=0)
    assert record() == recorded


def test_a_worker_with_no_key_runs(copier):
    assert runs()
    copier.use(SECRET_KEY="")
    assert runs()


def test_a_test_database_is_no_copy(copier):
    assert runs()
    config = copier.dump()
    copier.use(config | {"TEST": {"NAME": config["NAME"]}}, **LAPTOP)
    assert runs() and "copy" not in command("check").out


def test_the_testing_helpers_run_on_a_copy_and_leave_it_one(copier, client):
    assert runs()
    copier.use(copier.dump(), **LAPTOP)
    later(61)
    assert run_due()["job"].status == "succeeded"
    with dice(win="job") as results:
        client.get("/")
    assert [ending(each) for each in results] == ["succeeded/finished"] and alerts() == []
    assert not runs()


@on_postgresql
def test_a_role_that_may_not_read_the_servers_identifier(copier):
    def restricted(config, function):
        with copier.server.connect(config["NAME"]) as admin:
            if not admin.execute("SELECT 1 FROM pg_roles WHERE rolname = 'restricted'").fetchone():
                admin.execute("CREATE ROLE restricted LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
            admin.execute(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
        return config | {"USER": "restricted"}

    production = copier.dump()
    copier.use(restricted(production, "pg_control_system()"))
    assert runs()
    copier.use(copier.other_address(), **WORKER)
    assert runs()
    copier.use(production, SECRET_KEY="a role that may read it")
    assert runs()
    copier.use(restricted(production, "pg_postmaster_start_time()"), SECRET_KEY="rotated")
    assert runs()
    copier.use(restricted(copier.dump(production), "pg_control_system()"), **STAGING)
    assert not runs()


@on_postgresql
def test_an_automatic_run_pays_no_query_for_the_check(copier):
    assert runs()
    with CaptureQueriesContext(connection) as queries:
        for _ in range(10):
            assert runs()
    assert len(queries) == 30
