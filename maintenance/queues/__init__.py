"""The queue that takes heavy and overdue work. Each class imports its library only when it is used."""

from collections.abc import Collection

from maintenance import conf
from maintenance.queues.base import Queue
from maintenance.queues.celery import Celery
from maintenance.queues.django_q import DjangoQ
from maintenance.queues.django_tasks import DjangoTasks

_QUEUES: dict[str, Queue] = {"django_q": DjangoQ(), "django.tasks": DjangoTasks(), "celery": Celery()}


def get() -> Queue:
    return _QUEUES[conf.get().QUEUE]


def sync(clusters: Collection[str]) -> list[str]:
    """Store the chosen queue's schedules, and remove those of a queue that the site has left."""
    for queue in _QUEUES.values():
        if queue is not get():
            queue.sync(())
    return get().sync(clusters)
