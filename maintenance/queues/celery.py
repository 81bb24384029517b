"""Celery, through the site's own app. A cluster is one of its queues."""

from collections.abc import Collection, Iterator
from importlib.util import find_spec
from typing import Any

from django.core.checks import CheckMessage
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from maintenance.queues.base import SWEEP, WORK, Hooks, Queue, setup_checks, slice_within, time_limit
from maintenance.rules.options import Task

# A worker is told only the routing key, which need not be the queue's name, so a header carries the name.
_HEADER = "maintenance_cluster"
_NO_LIMIT = 10 * 365 * 86400  # Passing None would apply the site's own limit.
_TIME_TO_RECORD = 5


class Celery(Queue):
    label = "Celery"
    # In a worker, its --soft-time-limit and --time-limit. Celery does not copy them to app.conf.
    _worker_limits: tuple[float | None, ...] = ()

    def install(self, hooks: Hooks) -> None:
        if not (app := _app()):
            return
        from celery import shared_task, signals

        for path in (SWEEP, WORK):
            shared_task(name=path, ignore_result=True)(import_string(path))

        def entries() -> dict[str, dict[str, Any]]:
            return {
                f"maintenance: {name}": {"task": SWEEP, "schedule": 60.0, "args": (name,), "options": {"queue": name}}
                for name in self.sync(hooks.clusters())
            }

        def beat_started(sender: Any, **kwargs: Any) -> None:
            # The site may have replaced beat_schedule, or declared more tasks, since start-up.
            known = sender.scheduler.schedule
            sender.scheduler.update_from_dict({name: each for name, each in entries().items() if name not in known})

        def note_limits(sender: Any, **kwargs: Any) -> None:
            # This signal comes before the worker forks its pool, so each child inherits the limits.
            self._worker_limits = sender.soft_time_limit, sender.time_limit

        def worker_started(sender: Any, **kwargs: Any) -> None:
            from celery.worker.state import active_requests

            hooks.keep_stamping(lambda: list(sender.app.amqp.queues.consume_from), lambda: bool(active_requests))

        for name, entry in entries().items():
            app.conf.beat_schedule.setdefault(name, entry)
        signals.beat_init.connect(beat_started, weak=False)
        signals.worker_init.connect(note_limits, weak=False)
        signals.worker_ready.connect(worker_started, weak=False)

    def default_cluster(self) -> str:
        return str(app.conf.task_default_queue) if (app := _app()) else "celery"

    def start_command(self, cluster: str) -> str:
        queue = "" if cluster == self.default_cluster() else f" -Q {cluster}"
        return _("`celery worker%(queue)s` and `celery beat`") % {"queue": queue}

    def why_unusable(self, cluster: str) -> str:
        if why := _why_not_set_up() or _why_no_workers():
            return why
        if not _app().conf.task_create_missing_queues and cluster not in _app().amqp.queues:
            return _("Celery has no queue %(name)r. Add it to task_queues.") % {"name": cluster}
        return ""

    def enqueue(self, task: Task, cluster: str) -> None:
        soft = time_limit(task) or _NO_LIMIT
        limits = {} if task.is_batch else {"soft_time_limit": soft, "time_limit": soft + _TIME_TO_RECORD}
        _send(WORK, task.name, cluster, **limits)

    def enqueue_sweep(self, cluster: str) -> None:
        _send(SWEEP, cluster, cluster)

    def this_worker(self) -> tuple[str, type[BaseException]]:
        from celery import current_task
        from celery.exceptions import SoftTimeLimitExceeded

        headers = (current_task.request.headers if current_task else None) or {}
        return headers.get(_HEADER) or self.default_cluster(), SoftTimeLimitExceeded

    def slice_seconds(self, cluster: str) -> float:
        return slice_within(_app().conf.task_soft_time_limit, _app().conf.task_time_limit, *self._worker_limits)

    def checks(self, tasks: Collection[Task], heavy: Collection[Task]) -> Iterator[CheckMessage]:
        missing = _why_not_set_up()
        return setup_checks(self, tasks, missing=missing, workerless="" if missing else _why_no_workers())


def _app() -> Any:
    return import_string("celery.current_app") if find_spec("celery") else None


def _send(path: str, argument: str, cluster: str, **limits: int) -> None:
    _app().send_task(path, (argument,), queue=cluster, headers={_HEADER: cluster}, ignore_result=True, **limits)


def _broker() -> str:
    return str(_app().conf.broker_write_url or _app().conf.broker_url or "")


def _why_not_set_up() -> str:
    if not _app():
        return _("Celery is not installed. Install django-random-cron[celery].")
    # With no broker named, Celery would try one on this host.
    if not _broker() and not _app().conf.task_always_eager:
        return _("Celery has no broker. Set broker_url, and import your Celery app in the project's __init__.py.")
    return ""


def _why_no_workers() -> str:
    if _app().conf.task_always_eager:
        return _("Celery has task_always_eager, which is no worker. Remove it and start `celery worker`.")
    if _broker().startswith("memory:"):
        return _("Celery's memory:// broker reaches no worker. Set broker_url to a real one.")
    return ""
