"""Patches to the package in this process. No other file of the soak imports its internals.

Each function but the first breaks one guarantee, to show that the checker notices.
"""

import os
import socket
import threading
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from unittest.mock import ANY, patch

from django.conf import settings
from django.db.models import QuerySet
from django.test import override_settings

from benchmarks.soak import terms
from maintenance import signals
from maintenance.batch.outages import Outages
from maintenance.batch.protection import calls
from maintenance.batch.retries import Retries
from maintenance.batch.sources.purge import PurgeSource
from maintenance.isolation import host
from maintenance.rules import admission, incidents, ranges, waits
from maintenance.run import inputs
from maintenance.store import claim, heartbeats, jobs, ledger, redis_lock
from maintenance.watch import http
from maintenance.web import dispatcher


def shorten_back_off():
    """In every soak. The lease is an option, but the back-off is not."""
    back_off = waits.back_off
    waits.back_off = lambda *arguments: back_off(*arguments) * terms.BACK_OFF_SCALE


def protection():
    """A handler's writes go to the database unchecked, so they undo what a visitor wrote while it ran."""
    patch.object(calls, "protect", nullcontext).start()


def row_locks():
    """select_for_update() does nothing on the site's models, so no row is tested again under lock."""
    lock = QuerySet.select_for_update

    def select_for_update(self, *arguments, **options):
        return self.all() if self.model._meta.app_label == "soak" else lock(self, *arguments, **options)

    patch.object(QuerySet, "select_for_update", select_for_update).start()


def revivals():
    """A purge that has chosen a large tree goes on to its end, although a visitor has revived the root."""
    patch.object(PurgeSource, "still_matches", lambda self, item, retry: True).start()


def fencing():
    """Neither a transaction nor the heartbeat compares the fencing number."""

    def confirm(self, changes, no_disk_wait=None):
        jobs.update(self.task.name, changes, {})

    patch.object(claim.Claim, "confirm", confirm).start()
    patch.object(jobs, "read_fence_and_pause", lambda *names: (ANY, False)).start()


def renewal():
    """The heartbeat carries neither lease forward."""
    patch.object(heartbeats, "write", lambda *arguments, **options: True).start()
    patch.object(redis_lock.RedisLock, "renew", lambda self: None).start()


def the_claim():
    """A live holder in the database stops nobody, which leaves the Redis lock alone."""
    read, update = jobs.read, jobs.update

    def update_anyway(name, changes, expected, **options):
        return update(name, changes, {key: expected[key] for key in expected.keys() - {"lease_until"}}, **options)

    patch.object(jobs, "read", lambda name: replace(read(name), lease_until=None, beat_until=0.0)).start()
    patch.object(jobs, "update", update_anyway).start()


def timeouts():
    """A hung function keeps its run, and its transaction, for as long as it hangs."""
    tasks = settings.MAINTENANCE["TASKS"] | {"hung_function": {"timeout": None}}
    override_settings(MAINTENANCE=settings.MAINTENANCE | {"TASKS": tasks}).enable()


def finding_items():
    """No item is blamed for the end of a run, so the one that hangs is tried again and again."""
    patch.object(Retries, "_record_attempt", lambda self, digest, **options: None).start()


def passing_bad_rows():
    """No item further on is tried, so a stretch of bad rows passes for an outage."""
    patch.object(Outages, "_succeeds_further_on", lambda self, may_go_on: False).start()


def refusals():
    """A refusal looks like an outage, so the same message is sent again and again."""
    call = http.call

    def call_and_hide_the_answer(*arguments, **options):
        try:
            return call(*arguments, **options)
        except http.DeliveryError:
            raise http.DeliveryError("the server could not be reached", down=True) from None

    patch.object(http, "call", call_and_hide_the_answer).start()


def subjects():
    """Each job is given the first tenant."""
    patch.object(inputs, "subject", lambda task, state: "large").start()


def finishing():
    """A backfill forgets that it has finished."""
    causes = admission.causes
    patch.object(admission, "causes", lambda task, state: causes(task, replace(state, finished_at=None))).start()


def isolation():
    """An isolated run stays in the process that wanted it."""
    patch.object(host, "isolates", lambda task: False).start()


def leasing():
    """Every third range that a worker takes stays free for the others too."""
    leased, leases = ranges.Split.leased, count()

    def lease_and_keep(self, *arguments):
        split, taken = leased(self, *arguments)
        return split if next(leases) % 3 else replace(split, free=self.free), taken

    patch.object(ranges.Split, "leased", lease_and_keep).start()


def handing_back():
    """What is left of a range is forgotten when its worker stops or dies."""
    patch.object(ranges, "rest_of", lambda progress: None).start()


def the_rest():
    """Fails some requests, forgets failed items and open incidents, leaks, and backs off for an hour."""
    requests, review, kept = count(1), incidents.review, []

    class Failing:
        def __iter__(self):
            if next(requests) % 50 == 0:
                raise RuntimeError("sabotage")
            return iter(())

    def leak(**kwargs):
        kept.append((b"x" * 2**21, socket.create_connection(("127.0.0.1", os.environ["SOAK_REDIS"]))))
        threading.Thread(target=threading.Event().wait, daemon=True).start()

    patch.object(
        dispatcher.Countdown, "requests_to_skip", property(lambda self: Failing(), lambda self, value: None)
    ).start()
    patch.object(ledger, "record", lambda *arguments, **options: None).start()
    patch.object(incidents, "review", lambda known, *arguments: review({}, *arguments)).start()
    patch.object(waits, "back_off", lambda *arguments: 3600.0).start()
    signals.run_started.connect(leak, weak=False)
