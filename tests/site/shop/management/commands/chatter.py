import sys
import threading

from django.core.management.base import BaseCommand, CommandError


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("--end", default="well")

    def handle(self, *args, end, **options):
        self.stdout.write("through stdout")
        print("through print")
        visitor = threading.Thread(target=print, args=["from another thread"])
        visitor.start()
        visitor.join()
        if end == "error":
            raise CommandError("it went wrong")
        if end != "well":
            print("last words", file=sys.stderr)
            sys.exit(int(end))
