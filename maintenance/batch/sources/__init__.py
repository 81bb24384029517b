"""Where a batch's items come from."""

import time

from django.db.models import QuerySet

from maintenance import compat
from maintenance.batch.sources.base import Source
from maintenance.batch.sources.feed import FeedSource
from maintenance.batch.sources.newest import NewestSource
from maintenance.batch.sources.orphans import OrphanFiles, OrphanSource
from maintenance.batch.sources.purge import PurgeSource
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.batch.sources.rankings import GroupPurge
from maintenance.batch.sources.values import ValueSource
from maintenance.declare.batch import Batch, Feed, Purge


def of(batch: Batch) -> Source:
    if isinstance(batch, Feed):
        return FeedSource(batch)
    if isinstance(batch, GroupPurge):
        return NewestSource(batch)
    if isinstance(batch, Purge):
        return PurgeSource(batch)
    if isinstance(batch, OrphanFiles):
        return OrphanSource(batch)
    called_at, given = time.monotonic(), batch.items()
    if isinstance(given, QuerySet) and compat.yields_models(given):
        return QuerySetSource(batch, given)
    return ValueSource(batch, given, called_at)
