from typing import Any

from django.core.management.base import BaseCommand

from project.forum.channels import PAGES


class Command(BaseCommand):
    help = "Mends the demo's broken alert channel."

    def handle(self, *args: Any, **options: Any) -> None:
        PAGES.touch()
        self.stdout.write(f"The pager is on, and writes its alerts to {PAGES}.")
