"""Real servers on SQLite with Django's default options, whose visitors write the row that the tasks write."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection

from tests.support.shortcuts import make_items

ITEMS = 40
URLS = """
from django.db import transaction
from django.http import HttpResponse
from django.urls import path, re_path
from tests.site.shop.models import Item
from tests.site.urls import handler500, page

@transaction.atomic
def count(request):
    Item.objects.filter(pk=1).update(rank=Item.objects.get(pk=1).rank + 1)
    return HttpResponse()

urlpatterns = [path("count/", count), re_path("", page)]
"""
TASKS = """
class Counting(Batch):
    def items(self):
        return Item.objects.all()

    def process(self, item):
        Item.objects.filter(pk=1).update(rank=F("rank") + 1)

    def on_pass_end(self):
        journal.write("ended")

@task(name="in_requests", probability=1, cooldown=3600, budget=60)
class InRequests(Counting):
    pass

@task(name="by_command")
class ByCommand(Counting):
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(("server", "atomic_requests"), [("gunicorn", False), ("gunicorn", True), ("uvicorn", True)])
def test_no_request_fails_and_no_update_is_lost_beside_two_batches(site, server, atomic_requests):
    make_items(ITEMS)
    name = str(site.folder / "db.sqlite3")
    with closing(sqlite3.connect(name)) as copy:
        connection.connection.backup(copy)
        copy.execute("PRAGMA journal_mode=DELETE")
        copy.execute("UPDATE shop_item SET rank = 0")
        copy.commit()
    (site.folder / "site_urls.py").write_text(URLS)
    default = {"ENGINE": "django.db.backends.sqlite3", "NAME": name, "ATOMIC_REQUESTS": atomic_requests}
    site.settings = {"DATABASES": {"default": default}, "ROOT_URLCONF": "site_urls"}
    site.tasks(TASKS)
    site.serve(server, workers=2)
    command = site.start("django", "maintenance", "run", "by_command")

    def visit(_):
        visits = []
        site.visit_until(lambda: visits.append(site.get("/count/")) or len(site.journal.read("ended")) >= 2, 90)
        return len(visits)

    with ThreadPoolExecutor(3) as visitors:
        visits = sum(visitors.map(visit, range(3)))
    assert command.wait(30) == 0, site.log
    with closing(sqlite3.connect(name)) as after:
        assert after.execute("SELECT rank FROM shop_item WHERE id = 1").fetchone() == (visits + 2 * ITEMS,)
        assert after.execute("PRAGMA journal_mode").fetchone() == ("delete",)
