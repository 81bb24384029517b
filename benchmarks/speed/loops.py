"""Hand-written loops that add one to every row, for the batch loop to be compared with."""

from django.db import transaction

from benchmarks.speed.maintenance_tasks import write
from benchmarks.speed.models import Bookmark, Row


def in_one_transaction():
    with transaction.atomic():
        for row in Row.objects.order_by("pk").iterator(500):
            write(row)


def committing_row_and_cursor():
    bookmark = Bookmark.objects.create()
    while page := _page_after(bookmark):
        for row in page:
            with transaction.atomic():
                write(row)
                _move(bookmark, row)


def protected_rows():
    """Reads each row again before its turn, and locks it only to write. A row that has changed is done again."""
    bookmark = Bookmark.objects.create()
    while page := _page_after(bookmark):
        for listed in page:
            while row := Row.objects.filter(pk=listed.pk).first():
                if _write_if_unchanged([row], bookmark):
                    break


def protected_pages():
    """Locks each page only to write it. A page that has changed is read again, since the cursor has not moved."""
    bookmark = Bookmark.objects.create()
    while page := _page_after(bookmark):
        _write_if_unchanged(page, bookmark)


def _write_if_unchanged(rows, bookmark):
    given = [(row.pk, row.label, row.value) for row in rows]
    with transaction.atomic():
        locked = Row.objects.filter(pk__in=[row.pk for row in rows]).order_by("pk").select_for_update()
        if list(locked.values_list("pk", "label", "value")) != given:
            return False
        for row in rows:
            write(row)
        _move(bookmark, rows[-1])
    return True


def _page_after(bookmark):
    return list(Row.objects.filter(pk__gt=bookmark.position).order_by("pk")[:500])


def _move(bookmark, row):
    bookmark.position = row.pk
    bookmark.save(update_fields=["position"])
