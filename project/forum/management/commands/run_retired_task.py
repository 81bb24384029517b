from typing import Any

from django.core.management.base import BaseCommand

from maintenance import RunContext, run_now, task
from project.forum.models import Topic


class Command(BaseCommand):
    help = "Runs a task that only this process declares, as an earlier release would have. Its record stays behind."

    def handle(self, *args: Any, **options: Any) -> None:
        @task(name="forum.count_topics")
        def count_topics(run: RunContext) -> int:
            run.notify("retired", "This task is now forum.report_topics. Rename it, or forget it.")
            return Topic.objects.count()

        run_now("forum.count_topics")
