"""The tasks of each scene that a server plays."""

import time
from contextlib import closing
from http.client import HTTPConnection
from importlib.util import find_spec

from django.conf import settings
from django.db import connection

from benchmarks.speed.models import Article, Basket, Row, UuidRow
from maintenance import Batch, Purge, task

ITEM_SECONDS = 0.0002


def write(row):
    row.value += 1
    row.save(update_fields=["value"])


def burn():
    until = time.thread_time() + ITEM_SECONDS
    while time.thread_time() < until:
        sum(range(200))


class AllRows(Batch):
    def items(self):
        return Row.objects.all()


class BurnByItem(AllRows):
    def process(self, row):
        burn()


class BurnByPage(AllRows):
    def process_page(self, rows):
        for _ in rows:
            burn()


class Backfill(Batch):
    def items(self):
        return Row.objects.select_for_update()

    def process_page(self, rows):
        """Writes values that it has read, so a row done twice shows, and so does a visitor's write that is undone."""
        with connection.cursor() as cursor:
            cursor.execute(
                "UPDATE speed_row SET value = new FROM unnest(%s::bigint[], %s::int[]) page(pk, new) WHERE id = pk",
                [[row.pk for row in rows], [row.value + 1 for row in rows]],
            )


def declare_backfill():
    task(name="backfill", once=True, lease=3, cooldown=2)(Backfill)


if settings.SCENE.startswith("backfill"):
    declare_backfill()

if settings.SCENE in ("process", "process_page"):
    task(name="burn", probability=1, cooldown=0, budget=600)(BurnByItem if settings.SCENE == "process" else BurnByPage)


class Waiting(AllRows):
    def process(self, row):
        with closing(HTTPConnection(*settings.API)) as api:
            api.request("GET", f"/{row.label}")
            api.getresponse()
        write(row)


class WaitingUuids(Waiting):
    def items(self):
        return UuidRow.objects.all()


class Writing(AllRows):
    def process(self, row):
        write(row)


if settings.SCENE == "workers":
    for name, body in (("rows", Waiting), ("uuids", WaitingUuids), ("writes", Writing)):
        for count in (1, 4, 16):
            task(name=f"{name}{count}", heavy=True, workers=count)(body)

if settings.SCENE == "isolated":

    @task(name="isolated", probability=1, isolate=True, timeout=600)
    def burn_without_a_pause():
        sum(range(10**15))


if settings.SCENE == "purge":

    @task(name="baskets", probability=0.03)
    class OldBaskets(Purge):
        def items(self):
            return Basket.objects.filter(pk__lte=settings.OLD_BASKETS)


if settings.SCENE == "ten light tasks":
    for number in range(10):
        task(name=f"light{number}", probability=0.03)(lambda: Article.objects.count())

if find_spec("maintenance_tasks"):
    from maintenance_tasks import MaintenanceTask

    class PeerScan(MaintenanceTask):
        batch_size = 500

        def collection(self):
            return Row.objects.all()

        def process(self, row):
            return row.value

    class PeerWrite(PeerScan):
        def process(self, row):
            write(row)
