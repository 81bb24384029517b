"""The queue that takes heavy and overdue work."""

from maintenance.queues.base import Queue
from maintenance.queues.django_q import DjangoQ


def get() -> Queue:
    return DjangoQ()
