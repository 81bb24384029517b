"""Which failed items a person was shown, carried from one page to the next in hidden fields."""

import hashlib
from contextlib import suppress

from django import forms
from django.conf import settings
from django.contrib.admin.helpers import ActionForm
from django.db.models import Max, QuerySet

from maintenance.models import FailedItem
from maintenance.store import database

_WIDTH = 16


def _newest() -> str:
    found = database.rows(FailedItem).aggregate(key=Max("pk"), failed=Max("last_failed"))
    return f"{found['key']} {found['failed']}"


class ListForm(ActionForm):
    newest = forms.CharField(label="", required=False, initial=_newest, widget=forms.HiddenInput)


def listed(items: QuerySet[FailedItem], newest: str) -> QuerySet[FailedItem]:
    """Without those that have failed since the list was drawn, which "Select all" would take in."""
    with suppress(ValueError):
        key, failed = newest.split()
        return items.filter(pk__lte=int(key), last_failed__lte=float(failed))
    return items


def fingerprints(items: QuerySet[FailedItem]) -> dict[str, int]:
    """Each item's id, by a hash that changes when it fails again, is retried, or leaves its id to another."""
    rows = items.values_list("pk", "task", "digest", "tries", "last_failed")
    return {hashlib.sha256(repr(row).encode()).hexdigest()[:_WIDTH]: row[0] for row in rows}


def most() -> int:
    """How many fingerprints a form can send. They share one field, so only the size of a request limits them."""
    return int(settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 2_621_440) // (_WIDTH + 8)
