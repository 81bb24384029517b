"""A page meets a locked row without waiting for it. MySQL has no setting for that, so run these with --mysql too."""

import pytest
from django.db import OperationalError, connection, transaction
from django.db.models import F

from maintenance import run_now
from tests.site.shop.models import Item
from tests.support.batches import declare, ledgered
from tests.support.shortcuts import make_items

pytestmark = pytest.mark.parametrize("database", ["mariadb"], indirect=True)


def raw(rows):
    with connection.cursor() as cursor:
        cursor.execute("UPDATE `shop_item` SET label = ' WHERE (100%%' WHERE id = %s;", [rows.get().pk])


WRITES = {
    "update": lambda rows: rows.update(done=F("done") + 1, label=" WHERE "),
    "ordered update": lambda rows: rows.order_by("-pk").update(done=1),
    "bulk update": lambda rows: Item.objects.bulk_update(list(rows), ["done", "label"]),
    "remainder": lambda rows: rows.update(label="%s", rank=F("rank") % 7),
    "delete": lambda rows: rows.delete(),
    "locking read": lambda rows: list(rows.select_for_update()),
    "raw": raw,
}


@pytest.mark.parametrize("write", WRITES)
def test_a_page_does_not_wait_for_a_row(site, write):
    make_items(3)
    codes = []

    def visit():
        with transaction.atomic():
            Item.objects.filter(pk=3).update(rank=1)
            site.journal.write("held")
            site.journal.wait("met")

    def handle(batch, item):
        try:
            WRITES[write](Item.objects.filter(pk=item.pk))
        except OperationalError as error:
            codes.append(error.args[0])
            site.journal.write("met")
            visitor.result()
            raise

    declare(handle, paged=True, page_size=20)
    visitor = site.fork(visit)
    site.journal.wait("held")
    assert (run_now("job").processed, ledgered()) == (3, {})
    # On MySQL, 1205 would mean that it had waited for a second.
    assert codes == [1205 if connection.mysql_is_mariadb else 3572]
