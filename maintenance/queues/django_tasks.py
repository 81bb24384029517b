"""Django's own django.tasks, on its default back end. A cluster is one of that back end's queues."""

from collections.abc import Collection, Iterator
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from maintenance.queues.base import Hooks, Queue, setup_checks
from maintenance.rules import values
from maintenance.rules.options import Task

_ENTRY_POINTS = "maintenance.queues.django_tasks_entry"
# The backport, django_tasks, has its own copies of the two back ends that have no worker.
_WORKERLESS = [f"{top}.backends.{name}" for top in ("django.tasks", "django_tasks") for name in ("immediate", "dummy")]

current_queue: ContextVar[str] = ContextVar("current_queue")


class _NoTimeLimit(BaseException):
    """Never raised: django.tasks has no time limits."""


class DjangoTasks(Queue):
    label = "django.tasks"

    def install(self, hooks: Hooks) -> None:
        if not find_spec("django.tasks"):
            return
        from django.tasks.signals import task_finished, task_started

        # No signal says that a worker has started, or on which queues, so both are learnt from the tasks it runs.
        served: set[str] = set()
        running: set[str] = set()

        def started(task_result: Any, **kwargs: Any) -> None:
            if task_result.backend == "default" and not self.why_unusable(task_result.task.queue_name):
                served.add(task_result.task.queue_name)
                running.add(task_result.id)
                hooks.keep_stamping(served.copy, lambda: bool(running))

        def finished(task_result: Any, **kwargs: Any) -> None:
            running.discard(task_result.id)

        task_started.connect(started, weak=False)
        task_finished.connect(finished, weak=False)

    def default_cluster(self) -> str:
        known = () if _why_not_set_up() else _backend().queues
        return str(min(known)) if known and "default" not in known else "default"

    def start_command(self, cluster: str) -> str:
        if not apps.is_installed("django_tasks_db"):
            return _("a django.tasks worker for the queue `%(name)s`") % {"name": cluster}
        queue = "" if cluster == "default" else f" --queue-name {cluster}"
        return f"`python manage.py db_worker{queue}`"

    def why_unusable(self, cluster: str) -> str:
        if why := _why_not_set_up() or _why_no_workers():
            return why
        if (known := _backend().queues) and cluster not in known:
            message = _("django.tasks has no queue %(name)r. Add it to TASKS['default']['QUEUES']. %(suggestion)s")
            return message % {"name": cluster, "suggestion": values.suggest(cluster, sorted(known))}
        return ""

    def enqueue(self, task: Task, cluster: str) -> None:
        import_string(f"{_ENTRY_POINTS}.work").using(queue_name=cluster).enqueue(task.name)

    def enqueue_sweep(self, cluster: str) -> None:
        import_string(f"{_ENTRY_POINTS}.sweep").using(queue_name=cluster).enqueue(cluster)

    def this_worker(self) -> tuple[str, type[BaseException]]:
        return current_queue.get(self.default_cluster()), _NoTimeLimit

    def has_scheduler(self, cluster: str) -> bool:
        return False

    def checks(self, tasks: Collection[Task], heavy: Collection[Task]) -> Iterator[CheckMessage]:
        missing = _why_not_set_up()
        return setup_checks(self, tasks, missing=missing, workerless="" if missing else _why_no_workers())


def _backend() -> Any:
    return import_string("django.tasks.task_backends")["default"]


def _why_not_set_up() -> str:
    if not find_spec("django.tasks"):
        return _("django.tasks needs Django 6.0 or later. Upgrade, or choose another QUEUE.")
    try:
        _backend()
    except ImproperlyConfigured as error:
        return _("django.tasks has no default back end. Correct the TASKS setting: %(error)s") % {"error": error}
    return ""


def _why_no_workers() -> str:
    kind = type(_backend())
    if not any(base.__module__ in _WORKERLESS for base in kind.__mro__):
        return ""
    message = _("django.tasks uses %(name)s, which is no worker. Set TASKS to a back end such as django-tasks-db.")
    return message % {"name": kind.__name__}
