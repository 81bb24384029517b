"""Plays one side of a measure in `deleting`, and prints its figures as JSON. All tasks have default options."""

import json
import os
import sys
import time
from functools import wraps
from io import StringIO

import django
import psycopg
from django.apps import apps
from django.core.management import call_command
from django.db.models.signals import post_delete
from django.test import override_settings

from benchmarks.speed.compare import timed
from benchmarks.speed.feeds import memory
from maintenance import Purge, run_now, task

NAME = f"deleting{os.getpid()}"  # A new name has no history, so every round is a first pass.


class Stopwatch:
    """Times every transaction at the driver, whichever connection or thread it is on and however it ends."""

    def __init__(self):
        self.count, self.longest, self.longest_read = 0, (0.0, ""), (0.0, "")
        self._open = {}  # For each connection: when its transaction began, and its slowest statement so far.
        psycopg.Cursor.execute = self._timing(psycopg.Cursor.execute)
        psycopg.Connection.commit = self._timing(psycopg.Connection.commit)
        psycopg.Connection.rollback = self._timing(psycopg.Connection.rollback)

    def _timing(self, method):
        @wraps(method)
        def timing(caller, *arguments, **options):
            connection, asked = caller.connection, time.perf_counter()
            try:
                return method(caller, *arguments, **options)
            finally:
                self._note(connection, asked, str(arguments[0])[:100] if arguments else method.__name__.upper())

        return timing

    def _note(self, connection, asked, statement):
        now, alone = time.perf_counter(), connection not in self._open
        began, slowest = self._open.pop(connection, (asked, (0.0, "")))
        slowest = max(slowest, (now - asked, statement))
        if connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            self._open[connection] = began, slowest
        elif alone and statement.startswith("SELECT"):
            self.longest_read = max(self.longest_read, slowest)
        else:
            self.count += 1
            self.longest = max(self.longest, (now - began, slowest[1]))


def drain():
    """Runs the task to the end of its pass. If the brake asks, the pass is approved, as its owner would do."""
    if (result := run_now(NAME)).reason == "needs_approval":
        call_command("maintenance", "approve", NAME, stdout=StringIO())
        result = run_now(NAME)
    assert (result.status, result.reason) == ("succeeded", "drained"), (result, _traceback())


def _traceback():
    return apps.get_model("maintenance.Run").objects.filter(task=NAME).latest("pk").traceback


def closed_forums():
    return apps.get_model("speed.Forum").objects.filter(closed=True)


def delete(variant):
    return lambda: closed_forums().delete()


def purge(variant):
    @task(name=NAME)
    class ClosedForums(Purge):
        def items(self):
            return closed_forums()

    return drain


def sweep(media):
    from maintenance.contrib import delete_orphan_files

    override_settings(MEDIA_ROOT=media).enable()
    delete_orphan_files("uploads/", older_than="7d", name=NAME)
    return drain


def trim(count):
    from maintenance.contrib import keep_newest

    keep_newest("speed.Revision", "created", int(count), per="page", name=NAME)
    return drain


def warm_up():
    """Connect and import beforehand. A fixed cost would flatter the ratio of a large size to a small one."""

    @task(name=f"{NAME}.empty")
    class Nothing(Purge):
        def items(self):
            return closed_forums().filter(pk=-1)

    run_now(f"{NAME}.empty")


def main(action, argument):
    django.setup()
    signals = 0

    def count_signal(**kwargs):
        nonlocal signals
        signals += 1

    if argument == "receiver":
        for model in ("speed.Topic", "speed.Comment"):
            post_delete.connect(count_signal, sender=apps.get_model(model))
    work = {"delete": delete, "purge": purge, "sweep": sweep, "trim": trim}[action](argument)
    warm_up()
    watch = Stopwatch()
    figures = {"seconds": timed(work), "peak": memory("VmHWM") / 10**6, "signals": signals}
    figures |= {"transactions": watch.count, "longest": watch.longest, "longest_read": watch.longest_read}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
