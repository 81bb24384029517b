"""A batch's slices fit in the time limits that a Celery worker is given on its command line."""

from contextlib import closing

import pytest

from tests.queues.backends import Celery
from tests.support.servers import wait_for

TASKS = """
@task(name="long", heavy=True, cooldown=0)
class Long(Batch):
    def items(self):
        return Item.objects.all()

    def process(self, item):
        time.sleep(0.1)

    def on_pass_end(self):
        journal.write("finished")
"""


@pytest.mark.timeout(200)
@pytest.mark.parametrize("option", ["--soft-time-limit", "--time-limit"])
def test_a_batch_that_is_longer_than_the_workers_limit_does_not_time_out(tmp_path, redis_server, option):
    def reasons():
        return [reason for (reason,) in site.sql("SELECT reason FROM maintenance_run WHERE task = 'long' ORDER BY id")]

    with closing(Celery(tmp_path, redis_server, TASKS)) as site:
        site.succeed("migrate", "--run-syncdb")
        site.shell(
            "from tests.site.shop.models import Item\nItem.objects.bulk_create(Item() for _ in range(50))\n"
            "from maintenance import nudge\nnudge('long')\n"
            "app.send_task('maintenance.triggers.cluster.work', ['long'])"
        )
        site.start("celery", "-A", "mysite", "worker", "-c", "1", "--without-mingle", option, "4")
        assert wait_for(reasons, 60, "the first slice")[0] == "budget"
        site.journal.wait("finished", timeout=60)
        assert set(reasons()) <= {"budget", "drained"}
