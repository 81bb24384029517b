"""What django.tasks workers call. Queued messages store these paths, so they never change."""

from typing import Any

from django.tasks import task
from django.utils.module_loading import import_string

from maintenance.queues.base import SWEEP, WORK
from maintenance.queues.django_tasks import DjangoTasks, current_queue

# Decorating checks the queue's name, and a site need not have one called "default".
_QUEUE = DjangoTasks().default_cluster()


@task(queue_name=_QUEUE)
def sweep(cluster: str) -> None:
    import_string(SWEEP)(cluster)


@task(queue_name=_QUEUE, takes_context=True)
def work(context: Any, name: str) -> None:
    current_queue.set(context.task_result.task.queue_name)
    import_string(WORK)(name)
