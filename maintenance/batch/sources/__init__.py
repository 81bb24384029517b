"""Where a batch's items come from."""

from maintenance.batch.sources.base import Source
from maintenance.batch.sources.feed import FeedSource
from maintenance.batch.sources.purge import PurgeSource
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Batch, Feed, Purge


def of(batch: Batch) -> Source:
    if isinstance(batch, Feed):
        return FeedSource(batch)
    return PurgeSource(batch) if isinstance(batch, Purge) else QuerySetSource(batch)
