"""A purge of one large tree under real gunicorn, whose workers are replaced while visitors write to that tree."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle

from django.db import connection

from tests.site.shop.models import Cart, Customer, Line
from tests.support.marks import on_two_databases

GUEST, MEMBER = 1, 2
CARTS, LINES = 2, 1100  # Each of the guest's carts is by itself too large for one transaction.
TASKS = """
from itertools import count
from django.db.models.signals import post_delete
from django.dispatch import receiver
from maintenance import process

deleted_here = count(1)

@task(name="guests", probability=1, cooldown=0)  # The default would only add 18 s between the runs.
class Guests(Purge):
    def items(self):
        return Customer.objects.filter(guest=True)

@receiver(post_delete, sender=Line)
def leave_receipt(instance, origin, **kwargs):
    Item.objects.create(rank=instance.pk, done=os.getpid(), label=origin.model.__name__)
    # After 500 lines, wait until gunicorn replaces this worker. Otherwise one fast worker could delete the whole tree.
    if next(deleted_here) > 500:
        transaction.on_commit(process.shutdown.get().wait)
"""
URLS = """
from django.db import IntegrityError, transaction
from django.db.models import F
from django.http import JsonResponse
from django.urls import path, re_path
from tests.site.shop.models import Cart, Customer, Line
from tests.site.urls import handler500, page

def add_line(customer):
    cart = Cart.objects.filter(customer=customer).order_by("?").first()
    return cart and Line.objects.create(cart=cart).pk

def add_cart(customer):
    return Line.objects.create(cart=Cart.objects.create(customer_id=customer)).pk

def edit_line(customer):
    line = Line.objects.filter(cart__customer=customer).order_by("pk").first()
    return line and Line.objects.filter(pk=line.pk).update(amount=F("amount") + 1)

def change(request, action, customer):
    try:
        with transaction.atomic():
            result = globals()[action](customer)
    except IntegrityError:  # The parent has been deleted, which any way of deleting would cause.
        result = None
    return JsonResponse({"result": result, "guests": Customer.objects.filter(guest=True).count()})

urlpatterns = [path("<action>/<int:customer>/", change), re_path("", page)]
"""


def plant():
    Customer.objects.bulk_create(Customer(pk=pk, guest=pk == GUEST) for pk in (GUEST, MEMBER, MEMBER + 1))
    carts = Cart.objects.bulk_create(Cart(customer_id=GUEST) for _ in range(CARTS))
    lines = Line.objects.bulk_create(Line(cart=cart) for _ in range(LINES) for cart in carts)
    Line.objects.create(cart=Cart.objects.create(customer_id=MEMBER))
    return [line.pk for line in lines]


def with_default_sqlite_options(site):
    """Give the site a copy of the database with nothing tuned. Returns a connection to that copy."""
    name = str(site.folder / "db.sqlite3")
    copy = sqlite3.connect(name, timeout=30)
    connection.connection.backup(copy)
    copy.execute("PRAGMA journal_mode=DELETE").fetchall()
    site.settings["DATABASES"] = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": name}}
    return copy


@on_two_databases
def test_a_large_tree_goes_while_workers_are_replaced_and_no_request_fails(site, database):
    planted = plant()
    (site.folder / "site_urls.py").write_text(URLS)
    site.settings = {"ROOT_URLCONF": "site_urls"}
    reader = with_default_sqlite_options(site) if database == "sqlite" else connection
    site.tasks(TASKS)
    site.serve(options=("--preload", "--max-requests", "50"))
    give_up = time.monotonic() + 180

    def visit(action):
        """Returns the results of the writes that succeeded, for each customer. A failed request raises."""
        results = {GUEST: [], MEMBER: []}
        for customer in cycle(results):
            answer = json.loads(site.get(f"/{action}/{customer}/"))
            if answer["result"]:
                results[customer].append(answer["result"])
            if not answer["guests"]:
                break
            assert time.monotonic() < give_up, "The purge does not finish."
            time.sleep(0.1)
        return results

    with ThreadPoolExecutor(3) as visitors:
        lines, carts, edits = visitors.map(visit, ["add_line", "add_cart", "edit_line"])

    with closing(reader), closing(reader.cursor()) as cursor:
        cursor.execute("SELECT rank, done, label FROM shop_item")
        signalled, workers, origins = zip(*cursor.fetchall(), strict=True)
        cursor.execute("SELECT COUNT(*), SUM(amount) FROM shop_line")
        left, amount = cursor.fetchone()
        cursor.execute("SELECT customer_id FROM shop_cart")
        owners = cursor.fetchall()
    assert lines[GUEST] and carts[GUEST] and edits[GUEST]
    assert sorted(signalled) == sorted(planted + lines[GUEST] + carts[GUEST])
    assert set(origins) == {"Customer"}
    assert len(set(workers)) > 1, "One worker deleted the whole tree, so nothing had to resume."
    assert (left, amount) == (1 + len(lines[MEMBER] + carts[MEMBER]), left + len(edits[MEMBER]))
    assert owners == [(MEMBER,)] * (1 + len(carts[MEMBER]))
