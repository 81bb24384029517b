"""Hand-written loops that add one to every row, for the batch loop to be compared with."""

from django.db import connection, transaction

from benchmarks.speed.maintenance_tasks import write
from benchmarks.speed.models import Bookmark, Row

_ONE_ROW = "SELECT id, label, value FROM speed_row WHERE id = %s"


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
    _each_row(lambda pk: Row.objects.filter(pk=pk).first(), _lock)


def protected_rows_in_sql():
    """The same with both reads written in SQL, since a batch compiles its two queries only once."""
    _each_row(lambda pk: next(iter(Row.objects.raw(_ONE_ROW, [pk])), None), _lock_one_in_sql)


def protected_pages():
    """Locks each page only to write it. A page that has changed is read again, since the cursor has not moved."""
    bookmark = Bookmark.objects.create()
    while page := _page_after(bookmark):
        _write_if_unchanged(page, bookmark, _lock)


def _each_row(read, lock):
    bookmark = Bookmark.objects.create()
    while page := _page_after(bookmark):
        for listed in page:
            while row := read(listed.pk):
                if _write_if_unchanged([row], bookmark, lock):
                    break


def _lock(keys):
    return list(Row.objects.filter(pk__in=keys).order_by("pk").select_for_update().values_list("pk", "label", "value"))


def _lock_one_in_sql(keys):
    with connection.cursor() as cursor:
        cursor.execute(f"{_ONE_ROW} FOR UPDATE", keys)
        return cursor.fetchall()


def _write_if_unchanged(rows, bookmark, lock):
    given = [(row.pk, row.label, row.value) for row in rows]
    with transaction.atomic():
        if lock([row.pk for row in rows]) != given:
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
