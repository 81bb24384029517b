"""A site on each queue, wholly in processes of its own, and what differs between the queues."""

import os
import signal
import sqlite3
import textwrap
from contextlib import closing, suppress
from importlib.util import find_spec

from tests.site import settings as base
from tests.support.processes import PRELUDE, ROOT, Site
from tests.support.servers import wait_for

WORKERS = 2
JOBS = """
{imports}

{decorator}
def hog():
    journal.write("hogging")
    while len(journal.read("released")) * {workers} < len(journal.read("hogging")):
        time.sleep(0.05)
"""


class QueueSite(Site):
    """Subclasses give the settings, the workers, and code that sends a message in the queue's own way."""

    apps = ()
    package = ""
    has_scheduler = True
    imports = decorator = ""

    def __init__(self, folder, redis, tasks):
        super().__init__(folder)
        self.redis, self.workers, self._database = redis, [], folder / "site.sqlite3"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": "PRAGMA journal_mode=WAL"}
        settings = {
            "DATABASES": {
                "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self._database), "OPTIONS": options}
            },
            "INSTALLED_APPS": [*(app for app in base.INSTALLED_APPS if app != "django_q"), *self.apps, "mysite"],
            "Q_CLUSTER": None,
            **self.configure(),
        }
        prelude = PRELUDE.format(path=str(self.journal.path))
        files = {
            "__init__": textwrap.dedent(self.package),
            "settings": f"from tests.site.settings import *\nglobals().update({settings!r})",
            "maintenance_tasks": prelude + tasks + "\nimport mysite.jobs",
            "jobs": prelude + JOBS.format(imports=self.imports, decorator=self.decorator, workers=WORKERS),
        }
        (folder / "mysite").mkdir()
        for name, source in files.items():
            (folder / "mysite" / f"{name}.py").write_text(source)

    def environment(self):
        path = os.pathsep.join([str(ROOT), str(self.folder)])
        return {**os.environ, "DJANGO_SETTINGS_MODULE": "mysite.settings", "PYTHONPATH": path}

    def succeed(self, *arguments):
        done = self.manage(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def shell(self, code):
        return self.succeed("shell", "--no-imports", "-c", f"{self.imports}\n{code}")

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self._database, timeout=20, isolation_level=None)) as connection:
            return connection.execute(statement, parameters).fetchall()

    def stamped(self):
        """When a worker last swept the default cluster, or finished a run for it."""
        found = self.sql("SELECT swept_at FROM maintenance_cluster WHERE name = ? AND swept_at > 0", self.cluster)
        return found[0][0] if found else 0

    def sweep(self):
        """The next sweep, without waiting a minute for it."""
        before = self.stamped()
        self.send("sweep", self.cluster)
        wait_for(lambda: self.stamped() > before, 90, "a sweep")

    def kill_workers(self):
        for worker in self.workers:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()

    def replace_dead_workers(self):
        """As a supervisor would, where the queue does not."""

    def lose_messages(self):
        assert self.redis.connect().delete(self.redis_key)


class DjangoQ(QueueSite):
    apps = ("django_q",)
    cluster, command = "test", "manage.py qcluster"
    imports = "from django_q.tasks import async_task"
    broker = {"orm": "default"}

    def configure(self):
        return {"Q_CLUSTER": {"name": "test", "workers": WORKERS, "timeout": 600, "retry": 660, **self.broker}}

    def start_workers(self):
        self.workers = [self.start("django", "qcluster")]

    def send(self, function, argument, copies=1):
        self.shell(f"for _ in range({copies}): async_task('maintenance.triggers.cluster.{function}', {argument!r})")

    def occupy_workers(self):
        self.shell(f"for _ in range({WORKERS}): async_task('mysite.jobs.hog')")

    def lose_messages(self):
        assert self.sql("DELETE FROM django_q_ormq RETURNING id")


class DjangoQOnRedis(DjangoQ):
    redis_key, lose_messages = "django_q:test:q", QueueSite.lose_messages

    @property
    def broker(self):
        return {"redis": self.redis.url}


class DjangoQWithoutScheduler(DjangoQ):
    broker, has_scheduler = {"orm": "default", "scheduler": False}, False


class DjangoTasks(QueueSite):
    apps = ("django_tasks_db",)
    cluster, command, has_scheduler = "chores", "manage.py db_worker --queue-name chores", False
    imports, decorator = "from django.tasks import task as their_task", "@their_task(queue_name='chores')"

    def configure(self):
        backend = {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": ["chores"]}
        return {"MAINTENANCE": {"QUEUE": "django.tasks"}, "TASKS": {"default": backend}}

    def start_workers(self):
        self.workers = [self._worker() for _ in range(WORKERS)]

    def replace_dead_workers(self):
        self.workers = [each if each.poll() is None else self._worker() for each in self.workers]

    def _worker(self):
        return self.start("django", "db_worker", "--queue-name", "chores", "--interval", "0.1", "--no-startup-delay")

    def send(self, function, argument, copies=1):
        entry = f"from maintenance.queues.django_tasks_entry import {function}"
        self.shell(f"{entry}\nfor _ in range({copies}): {function}.enqueue({argument!r})")

    def occupy_workers(self):
        self.shell(f"from mysite.jobs import hog\nfor _ in range({WORKERS}): hog.enqueue()")

    def lose_messages(self):
        assert self.sql("DELETE FROM django_tasks_database_dbtaskresult WHERE status = 'READY' RETURNING id")


class Celery(QueueSite):
    cluster = redis_key = "celery"
    command = "celery worker"
    imports, decorator = "from mysite import app", "@app.task"
    package = """
        from celery import Celery

        app = Celery("mysite")
        app.config_from_object("django.conf:settings", namespace="CELERY")
    """

    def configure(self):
        return {"MAINTENANCE": {"QUEUE": "celery"}, "CELERY_BROKER_URL": self.redis.url}

    def start_workers(self):
        self.workers = [
            self.start("celery", "-A", "mysite", "worker", "-c", str(WORKERS), "--without-mingle"),
            self.start("celery", "-A", "mysite", "beat", "-s", str(self.folder / f"beat-{len(self._children)}")),
        ]

    def send(self, function, argument, copies=1):
        name = f"maintenance.triggers.cluster.{function}"
        self.shell(f"for _ in range({copies}): app.send_task({name!r}, [{argument!r}])")

    def occupy_workers(self):
        self.shell(f"from mysite.jobs import hog\nfor _ in range({WORKERS}): hog.delay()")


HAS_DJANGO_TASKS = find_spec("django.tasks") is not None
SITES = [DjangoQ, DjangoQOnRedis, DjangoQWithoutScheduler, Celery, *([DjangoTasks] if HAS_DJANGO_TASKS else [])]
