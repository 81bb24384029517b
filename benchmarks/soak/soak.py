"""One soak: storms of overlapping faults, each followed by a calm in which the site must recover by itself."""

import json
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from benchmarks.soak import load, terms
from benchmarks.soak.checker import Evidence, alerts, passes, recovery, rows, trees, waiting, writes
from benchmarks.soak.faults import Faults
from benchmarks.soak.fleet import WEB_HOSTS, Fleet
from benchmarks.soak.journal import Journal

_LARGEST_STORM = 25
_FEWEST_STORMS = 4
_SPACING = (0.1, 0.9)  # between the starts of two faults
_FORCE_EVERY = 3.0
_TRY_GATES = "from benchmarks.soak.site import backfills; backfills.try_gates()"


def plan(faults, seed, menu):
    """Each storm's faults, as (pause, kind, seed). Each kind is dealt once, and the rest in proportion."""
    random = Random(seed)
    deck = sorted((turn / weight, kind) for kind, weight in menu.items() for turn in range(faults))[:faults]
    random.shuffle(deck)
    dealt = [(random.uniform(*_SPACING), kind, random.random()) for _, kind in deck]
    storms = min(max(_FEWEST_STORMS, math.ceil(faults / _LARGEST_STORM)), faults)
    return [dealt[first::storms] for first in range(storms)]


class Soak:
    def __init__(self, exits, folder, stack, storms, sabotage="", patience=60):
        """After `patience` seconds of waiting for something, the checker is left to say what is missing."""
        self._patience, self._sabotage = patience, sabotage
        self._folder, self._stack, self._storms = folder, stack, storms
        self._journal = Journal(folder)
        for name in ("feed", "fetched", "calms"):
            (folder / name).touch()
        self._calm_since = None
        self._fleet = Fleet(exits, folder, stack, storms=len(storms), sabotage=sabotage)
        self._threads = exits.enter_context(ThreadPoolExecutor(2 * _LARGEST_STORM))
        self._stopping, self._draining = threading.Event(), threading.Event()
        self._faults = Faults(self._fleet, self._journal, self._stopping)
        self._background, self._requests, self._calms, self._readings = [], [], [], []
        exits.callback(self._stop)

    def start(self):
        self._fleet.prepare()
        start = self._threads.submit
        visit = partial(start, load.visit, self._fleet)
        self._background = [
            start(self._fleet.supervise, self._stopping),
            start(load.grow_feed, self._folder, self._draining),
            *(visit(host, load.reading(), self._stopping, self._requests) for host in WEB_HOSTS * 2),
            *(visit(host, load.writing(host, self._stack), self._draining, self._requests) for host in WEB_HOSTS),
        ]
        if not self._wait(lambda: all(self._journal.runs(task) for task in (*self._stack.tasks, *terms.BLOCKED))):
            raise RuntimeError(f"Not every task started. See {self._folder / 'log'}.")

    def storm(self, number):
        self._tell_canaries(breaks=number, mends=number - 1)
        self._wait(lambda: self._manage("resume", terms.backfill(number)) == 0)
        faults, forced, random = [], [], Random(self._storms[number][0][2])
        force_at = time.monotonic()
        for pause, kind, seed in self._storms[number]:
            time.sleep(pause)
            faults.append(self._threads.submit(self._faults.inject, kind, Random(seed)))
            if time.monotonic() > force_at:
                force_at += _FORCE_EVERY
                forced.append(
                    self._fleet.manage("maintenance", "run", *random.sample([*self._stack.tasks, "tenants"], 2))
                )
        for fault in faults:
            fault.result()
        return forced

    def calm(self, number, forced):
        began = self._calm_since = time.monotonic()

        def recovered():
            self._readings.append((number, load.gauges(self._fleet)))
            return (
                all(recovery.first_work(self._journal.runs(task), began) for task in self._stack.tasks)
                and all(command.poll() is not None for command in forced)
                and alerts.canaries_heard(self._journal.alerts(), number)
            )

        self._wait(recovered)
        self._wait_for_blocked_work(began)
        self._calms.append((began, time.monotonic()))
        self._calm_since = None
        with (self._folder / "calms").open("ab") as file:  # wakes the hung calls
            file.write(b".")

    def drain(self):
        """Close the feed, the writes and the last incident, and give the site time to finish with them."""
        self._draining.set()
        self._calm_since = time.monotonic()
        self._tell_canaries(breaks=None, mends=len(self._storms) - 1)
        checks = [rows.complete, writes.complete, trees.told, alerts.complete, passes.backfills_complete, waiting.jobs]
        checks += [passes.split_complete] if terms.SPLIT in self._stack.tasks else []

        def complete():
            evidence = self.evidence()
            return not any(check(evidence).violations for check in checks)

        def gates_tried():
            """The visitors have stopped, so the last gates are tried from here."""
            self._fleet.manage("shell", "-v0", "-c", _TRY_GATES).wait(self._patience)
            evidence = self.evidence()
            return all(evidence.numbers(terms.gate(terms.backfill(storm))) for storm in range(len(self._storms)))

        self._wait(complete, 1)
        self._wait(gates_tried, 1)
        self._wait_for_blocked_work(time.monotonic())

    def evidence(self, *, only_jobs=False):
        self._raise_own_errors()
        requests = list(self._requests)  # before the tables, which then hold every write that was answered
        now = time.monotonic()
        return Evidence(
            stack=self._stack,
            **(self._fleet.tables.read_jobs() if only_jobs else self._fleet.tables.read()),
            posted=dict(self._fleet.webhook.taken),
            refused=set(self._fleet.webhook.refused),
            now=now,
            calm_since=self._calm_since,
            feed_size=(self._folder / "feed").stat().st_size,
            runs=self._journal.runs(),
            alerts=self._journal.alerts(),
            faults=list(self._faults.done),
            requests=requests,
            calms=list(self._calms),
            readings=list(self._readings),
        )

    def _tell_canaries(self, breaks, mends):
        """Just before a storm, so that the alerts have to get through it."""
        names = [f"canary_{number}" for number in (mends, breaks) if number is not None and number >= 0]
        since = time.monotonic()

        def told():
            self._manage("run", *names, SOAK_BREAK=f"canary_{breaks}")
            return all(any(run.began > since and run.ended for run in self._journal.runs(name)) for name in names)

        self._wait(told)  # a command that finds SQLite busy says to try again

    def _manage(self, *arguments, **environment):
        return self._fleet.manage("maintenance", *arguments, **environment).wait(self._patience)

    def _wait_for_blocked_work(self, since):
        """The first wait ends, since the checker's limits do. The second keeps late work out of the next storm."""
        while not waiting.is_over(self.evidence(only_jobs=True), since):
            time.sleep(1)
        if not self._sabotage:
            self._wait(lambda: waiting.is_done(self.evidence(only_jobs=True)), 1)

    def _wait(self, condition, every=0.25):
        deadline = time.monotonic() + self._patience
        while not (met := condition()) and time.monotonic() < deadline:
            self._raise_own_errors()
            time.sleep(every)
        return met

    def _raise_own_errors(self):
        """A harness that broke must not pass for a site that held."""
        for job in self._background:
            if job.done():
                job.result()

    def _stop(self):
        self._stopping.set()
        self._draining.set()
        lines = [json.dumps(vars(fault)) for fault in sorted(self._faults.done, key=lambda fault: fault.began)]
        (self._folder / "faults").write_text("\n".join(lines))
