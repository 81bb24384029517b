"""What works after `manage.py` works in run_command()."""

import subprocess
import sys
import textwrap

import pytest
from django.core.checks import run_checks

from maintenance.contrib import run_command
from maintenance.models import Run
from maintenance.testing import run_task
from tests.adoption.manual import FreshSite
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.isolated import declare, exists, run
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import endings

slow = pytest.mark.slow

CLICK = """
    import djclick as click

    @click.command()
    @click.option("--times", type=int)
    @click.argument("word")
    def command(times, word):
        click.echo(word * times)
"""
SWALLOWS_SIGTERM = """
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        print("cleaned up")
"""
POOL = """
    import concurrent.futures, multiprocessing
    for method in ("fork", "spawn"):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            print(*pool.map(abs, [-1, -2]))
"""


def add_command(site, settings, monkeypatch, source):
    """The command `mine`, from a module's source or the body of its handle()."""
    source, app = textwrap.dedent(source), f"app_{abs(hash(site.folder))}"
    if "djclick" not in source:
        head = "from django.core.management import *\nclass Command(BaseCommand):\n  def handle(self, **options):\n"
        source = "import os, signal, subprocess, sys, time\n" + head + textwrap.indent(source, "    ")
    (folder := site.folder / app / "management/commands").mkdir(parents=True)
    (site.folder / app / "__init__.py").touch()
    (folder / "mine.py").write_text(source)
    monkeypatch.syspath_prepend(site.folder)
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, app]


@pytest.fixture
def mine(site, settings, monkeypatch):
    return lambda source: add_command(site, settings, monkeypatch, source)


@pytest.mark.parametrize(
    ("source", "arguments", "output", "error"),
    [
        (CLICK, "--times 2 ab", "abab\n", ""),
        pytest.param(POOL, "", "1 2\n1 2\n", "", marks=slow),
        (
            """
            import atexit
            atexit.register(print, "at exit")
            print(sys.argv[1:], repr(sys.stdin.read()))
            subprocess.run(["echo", "é"], stdout=sys.stdout, stderr=sys.stderr, check=True)
            signal.signal(signal.SIGALRM, lambda *_: sys.exit(3))
            signal.raise_signal(signal.SIGALRM)
            """,
            "-v 2",
            "['mine', '-v', '2'] ''\né\nat exit\n",
            "mine exited with 3. at exit",
        ),
        pytest.param("os._exit(0)", "", "", "", marks=slow),
        pytest.param(SWALLOWS_SIGTERM, "", "cleaned up\n", "mine was killed by SIGTERM. cleaned up", marks=slow),
        pytest.param(
            "raise CommandError('no', returncode=4)",
            "",
            "CommandError: no\n",
            "mine exited with 4. CommandError: no",
            marks=slow,
        ),
    ],
    ids=["click", "pool", "streams and signals", "_exit", "killed", "CommandError"],
)
def test_a_command_runs_as_under_cron(site, mine, source, arguments, output, error):
    mine(source)
    site.settings["SILENCED_SYSTEM_CHECKS"] = [each.id for each in run_checks(tags=["maintenance"])] + [
        "maintenance.W005"
    ]
    declare(site, f"run_command('mine {arguments}')")
    result = run(site, "command.mine")
    assert (result["status"], result["error"]) == ("failed" if error else "succeeded", error)
    assert Run.objects.get().output == output


@slow
def test_a_prompt_fails_with_advice(site):
    declare(site, "run_command('flush')")
    assert "Type 'yes' to continue" in (error := run(site, "command.flush")["error"]) and "--no-input" in error


@slow
def test_a_command_that_is_killed_at_its_timeout_keeps_its_output(site, mine):
    mine("print('pid', os.getpid())\ntime.sleep(100)")
    for timeout in (4, 20, 60):  # On a loaded machine, the command may still be starting at its timeout.
        declare(site, f"run_command('mine', name='in_{timeout}', timeout={timeout})")
        assert run(site, f"in_{timeout}")["reason"] == "timeout"
        if "pid " in (output := Run.objects.get(task=f"in_{timeout}").output):
            break
    assert "time.sleep(100)" in output, output
    assert not exists(int(output.partition("pid ")[2].split()[0]))


@slow
def test_a_heavy_command_may_use_a_process_pool_on_a_cluster(site, mine):
    mine(POOL)
    declare(site, "run_command('mine', heavy=True)")
    tables.stamp_cluster("test")
    site.start("django", "qcluster")
    site.manage("maintenance", "run", "command.mine", "--queue")
    assert wait_for(lambda: endings("command.mine"), 90) == ["succeeded/finished"]
    assert Run.objects.get(task="command.mine").output.endswith("1 2\n1 2\n")


def test_in_a_test_a_click_command_runs_in_the_process(mine):
    mine(CLICK)
    run_command("mine --times 2 ab")
    assert (run_task("command.mine").status, Run.objects.get().output) == ("succeeded", "abab\n")


def test_an_atomic_command_stays_in_the_process_and_rolls_back(site, mine):
    mine("""
        from tests.site.shop.models import Item
        Item.objects.create()
        sys.exit(os.environ.get("MAINTENANCE_ISOLATED", 2))
    """)
    declare(site, "run_command('mine', atomic=True)")
    assert (run(site, "command.mine")["error"], Item.objects.count()) == ("mine exited with 2.", 0)


@slow
def test_with_no_settings_module_a_command_stays_in_the_process(site):
    declare(site, "run_command('chatter'); task(name='job', isolate=True)(began)")
    script = """
import os, django, maintenance
from django.conf import settings
from django.core.checks import run_checks
from tests.site import settings as given
del os.environ["DJANGO_SETTINGS_MODULE"]
settings.configure(**{key: value for key, value in vars(given).items() if key.isupper()})
django.setup()
print([each.msg.split()[0] for each in run_checks(tags=["maintenance"]) if each.id == "maintenance.E007"])
print(maintenance.run_now("command.chatter").status, maintenance.run_now("job").error)
"""
    said = subprocess.run([sys.executable, "-c", script], env=site.environment(), capture_output=True, text=True)
    assert "['job']" in said.stdout and "succeeded Its process failed" in said.stdout, said.stderr
    assert "no settings module" in said.stdout


@slow
@on_postgresql
def test_a_tenants_command_runs_through_the_sites_own_manage_py(databases, database, tmp_path):
    site = FreshSite(tmp_path / "site")
    config = {
        **databases.servers["postgresql"].create_database("tenants"),
        "ENGINE": "django_tenants.postgresql_backend",
    }
    site.add(
        "settings.py",
        f"""
        import os
        os.environ["SET_BY_MANAGE_PY"]
        SHARED_APPS = INSTALLED_APPS = ["django_tenants", "maintenance", *INSTALLED_APPS]
        TENANT_APPS, TENANT_MODEL, TENANT_DOMAIN_MODEL = ["django.contrib.sessions"], "shop.Tenant", "shop.Domain"
        DATABASES, DATABASE_ROUTERS = {{"default": {config!r}}}, ["django_tenants.routers.TenantSyncRouter"]
        """,
    )
    manage = site.folder / "manage.py"
    manage.write_text("import os; os.environ['SET_BY_MANAGE_PY'] = '1'\n" + manage.read_text())
    site.add(
        "shop/models.py",
        "from django_tenants.models import *\nclass Tenant(TenantMixin): ...\nclass Domain(DomainMixin): ...",
    )
    (site.folder / "shop/management/commands").mkdir(parents=True)
    site.add(
        "shop/management/commands/tidy.py",
        """
        from django.core.management import BaseCommand
        from django.db import connection
        class Command(BaseCommand):
            def handle(self, **options):
                print("tidied", connection.schema_name)
        """,
    )
    site.add(
        "shop/maintenance_tasks.py", "from maintenance.contrib import *\nrun_command('tenant_command tidy --schema=a')"
    )
    site.manage("makemigrations", "shop")
    site.manage("migrate_schemas", "--shared")
    script = """
import os, maintenance
from django.test.utils import setup_test_environment
from maintenance.models import Run
from shop.models import Tenant
Tenant(schema_name="a").save(verbosity=0)
del os.environ["SET_BY_MANAGE_PY"]
maintenance.run_now("command.tenant_command")
setup_test_environment()
maintenance.run_now("command.tenant_command")
print([(run.status, run.pid == os.getpid(), run.output.split()[-2:]) for run in Run.objects.order_by("id")])
"""
    expected = [("succeeded", here, ["tidied", "a"]) for here in (False, True)]
    assert str(expected) in site.manage("shell", "-c", script)


@slow
def test_where_no_checks_run_a_refused_command_fails_and_the_site_goes_on(site):
    declare(site, "run_command('chatter ~/out'); task(name='job', isolate=True)(lambda: 1)")
    script = """
import django, maintenance
django.setup()
print(maintenance.run_now("job").status, maintenance.run_now("command.chatter").error)
"""
    said = subprocess.run([sys.executable, "-c", script], env=site.environment(), capture_output=True, text=True)
    assert said.stdout.startswith("succeeded ImproperlyConfigured: The task was not run."), said.stderr
