"""python -m benchmarks.speed [--short] [--rounds N] [MEASURE ...]"""

import argparse
import json
import os
import platform
from pkgutil import resolve_name

import django
from django.core.management import call_command

from benchmarks.speed.compare import asked, timed
from tests.support.servers import PostgreSQL, Redis

MEASURES = {
    "cost": "cost:measure",
    "writes": "batches:writes",
    "scan": "batches:scan",
    "sessions": "batches:sessions",
    "growth": "growth:growth",
    "cascade": "deleting:cascade",
    "receiver": "deleting:cascade_with_receiver",
    "orphans": "deleting:orphans",
    "newest": "deleting:newest",
    "suggest": "deleting:suggest",
    "feed": "feeds:measure",
    "latency": "visitors:latency",
    "backlog": "backlog:measure",
    "isolated": "isolation:latency",
    "saturation": "visitors:saturation",
    "workers": "workers:measure",
    "fleet": "fleet_model:measure",
    "admin": "task_list:measure",
    "backfill": "backfill:measure",
    "jobs": "jobs:measure",
    "history": "jobs:history",
    "losing": "losing:measure",  # last, since it leaves a thousand tasks behind
}


def main():
    parser = argparse.ArgumentParser(description="Measures speed beside the alternatives.")
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"From: {', '.join(MEASURES)}. By default, all.")
    parser.add_argument("--short", action="store_true", help="Fewer rounds, for a first look.")
    parser.add_argument("--rounds", type=int, metavar="N", help="This many rounds of each measure.")
    chosen = parser.parse_args(namespace=asked).measures or list(MEASURES)
    if asked.rounds is not None and asked.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if unknown := set(chosen) - set(MEASURES):
        parser.error(f"no measure is called {unknown.pop()!r}: choose from {', '.join(MEASURES)}")
    with PostgreSQL(durable=True) as postgresql, Redis() as redis:
        database = {**postgresql.create_database("bench"), "CONN_MAX_AGE": 600}
        os.environ["BENCH_SITE"] = json.dumps({"DATABASES": {"default": database}, "CACHES": redis.caches()})
        os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.speed.settings"
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        print(f"Python {platform.python_version()}, Django {django.__version__}, {os.cpu_count()} cores")
        print(f"{'':<66} median {'(middle half, all rounds)':<38} target")
        for name in sorted(chosen, key=list(MEASURES).index):
            seconds = timed(resolve_name(f"benchmarks.speed.{MEASURES[name]}"))
            print(f"[{name} took {seconds:.0f} s]", flush=True)


main()
