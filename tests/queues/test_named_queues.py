"""On Celery and django.tasks, `cluster` names a queue."""

from contextlib import closing

import pytest

from tests.queues.backends import HAS_DJANGO_TASKS, Celery, DjangoTasks
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


class CeleryReports(Celery):
    worker = ("celery", "-A", "mysite", "worker", "-c", "1", "--without-mingle", "-Q", "reports")

    def configure(self):
        return {**super().configure(), "CELERY_TASK_TIME_LIMIT": 1}


class DjangoTasksReports(DjangoTasks):
    worker = ("django", "db_worker", "--queue-name", "reports")

    def configure(self):
        settings = super().configure()
        settings["TASKS"]["default"]["QUEUES"] += ["reports"]
        return settings


@pytest.mark.parametrize("kind", [CeleryReports, *[DjangoTasksReports] * HAS_DJANGO_TASKS])
def test_a_task_goes_to_its_queue_outlasts_the_sites_time_limit_and_vouches_for_no_other(kind, tmp_path, redis_server):
    tasks = 'task(name="job", heavy=True, cluster="reports")(lambda: time.sleep(3))'
    with closing(kind(tmp_path, redis_server, tasks)) as site:
        site.succeed("migrate")
        site.shell("from tests.support.tables import stamp_cluster\nstamp_cluster('reports')")
        site.succeed("maintenance", "run", "job", "--queue")
        site.start(*site.worker)
        ended = "SELECT status, started FROM maintenance_run WHERE task = 'job'"
        ((status, started),) = wait_for(lambda: site.sql(ended), 90)
        since = "SELECT name FROM maintenance_cluster WHERE swept_at > ?"
        assert (status, wait_for(lambda: site.sql(since, started + 3))) == ("succeeded", [("reports",)])
