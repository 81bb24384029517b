"""python -m benchmarks.speed [MEASURE ...]"""

import argparse
import json
import os
import platform
from pkgutil import resolve_name

import django
from django.core.management import call_command

from tests.support.servers import PostgreSQL, Redis

MEASURES = {
    "writes": "batches:writes",
    "scan": "batches:scan",
    "sessions": "batches:sessions",
    "growth": "batches:growth",
    "latency": "visitors:latency",
    "isolated": "isolation:latency",
    "saturation": "visitors:saturation",
    "workers": "workers:measure",
    "fleet": "fleet_model:measure",
    "admin": "task_list:measure",
    "backfill": "backfill:measure",
    "jobs": "jobs:measure",
    "losing": "losing:measure",  # last, since it leaves a thousand tasks behind
}


def main():
    parser = argparse.ArgumentParser(description="Measures speed beside the alternatives.")
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"From: {', '.join(MEASURES)}. By default, all.")
    chosen = parser.parse_args().measures or list(MEASURES)
    if unknown := set(chosen) - set(MEASURES):
        parser.error(f"no measure is called {unknown.pop()!r}: choose from {', '.join(MEASURES)}")
    with PostgreSQL(durable=True) as postgresql, Redis() as redis:
        database = {**postgresql.create_database("bench"), "CONN_MAX_AGE": 600}
        os.environ["BENCH_SITE"] = json.dumps({"DATABASES": {"default": database}, "CACHES": redis.caches()})
        os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.speed.settings"
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        print(f"Python {platform.python_version()}, Django {django.__version__}, {os.cpu_count()} cores")
        print(f"{'':<66} median (spread)        target")
        for name in sorted(chosen, key=list(MEASURES).index):
            resolve_name(f"benchmarks.speed.{MEASURES[name]}")()


main()
