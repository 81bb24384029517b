"""A backfill on a live site. `make bench ARGS=backfill` does the same with a million rows."""

import json
import os
import signal
from collections import Counter
from contextlib import suppress
from itertools import cycle

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.models import F

from maintenance.migration import RequireFinished
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import make_items, status

ROWS = 3000
TASK = """
@task(name="job", once=True, lease=2, cooldown=0)
class Job(Batch):
    page_size = 20

    def items(self):
        return Item.objects.select_for_update()

    def process_page(self, items):
        for item in items:
            item.done, item.label = item.done + 1, {release!r}
            item.save()  # every column, so a visitor's write would be undone if the row were not locked
        time.sleep(0.02)
"""


def require_finished():
    with connection.schema_editor() as editor:
        state = MigrationLoader(connection).project_state()
        RequireFinished("job", unless_empty="shop.Item").database_forwards("shop", editor, state, state)


@pytest.mark.slow
@on_postgresql
def test_each_row_is_done_once_beside_writing_visitors_through_kills_and_a_deploy(site):
    make_items(ROWS)
    written, ahead = Counter(), cycle(range(1, 40, 3))

    def visit_until(condition):
        def step():
            with suppress(OSError):  # its worker has just been killed
                site.get()
            pk = min(tables.progress("job").get("done", 0) + next(ahead), ROWS)
            written[pk] += Item.objects.filter(pk=pk).update(rank=F("rank") + 1)
            return condition()

        return wait_for(step, 120)

    def holder_past(share):
        holder = tables.state("job").owner
        return tables.progress("job").get("done", 0) > ROWS * share and holder and json.loads(holder)["pid"]

    site.tasks(TASK.format(release="old"))
    old = site.serve(workers=2)
    os.kill(visit_until(lambda: holder_past(0.15)), signal.SIGKILL)
    visit_until(lambda: holder_past(0.4) and tables.progress("job")["total"])
    assert status("job")["progress"]["total"] == ROWS and status("job")["progress"]["seconds_left"] > 0
    with pytest.raises(CommandError, match="job has not finished"):
        require_finished()
    old.terminate()
    old.wait()
    path = site.folder / "site_tasks.py"
    path.write_text(path.read_text().replace("'old'", "'newer'"))
    site.serve(workers=2)
    os.kill(visit_until(lambda: Item.objects.filter(label="newer").exists() and holder_past(0.6)), signal.SIGKILL)
    visit_until(lambda: tables.state("job").finished_at)

    assert set(Item.objects.values_list("done", "label")) == {(1, "old"), (1, "newer")}
    assert dict(Item.objects.filter(rank__gt=0).values_list("pk", "rank")) == written
    require_finished()
