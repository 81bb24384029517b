"""The faults. Each method injects one, and returns when it has ended."""

import signal
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle

from benchmarks.soak.fleet import HOSTS
from benchmarks.soak.terms import ISOLATED, LEASE, STRETCH, TREES

MENU = {
    "kill": 18,
    "freeze": 22,
    "flush_redis": 12,
    "freeze_redis": 4,
    "restart_redis": 5,
    "restart_database": 3,
    "cut": 9,
    "stall": 7,
    "delay": 8,
    "lose_answers": 9,
    "deploy": 3,
    "hang_function": 3,
    "hang_item": 2,
    "bad_rows": 2,
    "refuse_alert": 2,
    "stop_webhook": 2,
}
_NEED_A_SERVER = (
    "flush_redis",
    "freeze_redis",
    "restart_redis",
    "restart_database",
    "cut",
    "stall",
    "delay",
    "lose_answers",
)
_SQLITE_MENU = {kind: weight for kind, weight in MENU.items() if kind not in _NEED_A_SERVER} | {"lock_database": 5}
# How to stop a database: cleanly, or so that its start is a crash recovery.
_STOPS = {"postgresql": (signal.SIGINT, signal.SIGQUIT), "mysql": (signal.SIGTERM, signal.SIGKILL)}
_AIMED = 0.85  # the share of faults that look for a lock holder
_WAIT_FOR_A_TREE = 20  # seconds


def menu(stack):
    return _SQLITE_MENU if stack.lone else MENU


@dataclass
class Fault:
    kind: str
    began: float = 0.0
    ended: float = 0.0
    pid: int | None = None
    host: str = ""
    servers: tuple[str, ...] = ()  # which of them the host could not reach as usual
    holder: str = ""  # the task whose run it was aimed at


class Faults:
    def __init__(self, fleet, journal, stopping):
        self._fleet, self._journal, self._stopping = fleet, journal, stopping
        self._turns = {name: threading.Lock() for name in ("redis", "database")}
        self._taken = set()  # processes that are frozen or killed
        self._at_a_tree = cycle([True, False, False])  # for each kill in turn
        self.done = []

    def inject(self, kind, random):
        fault = Fault(kind, began=time.monotonic())
        getattr(self, kind)(fault, random)
        fault.ended = time.monotonic()
        self.done.append(fault)

    def kill(self, fault, random):
        self._pick_process(fault, random, HOSTS[1:], self._deleting_a_tree() if next(self._at_a_tree) else None)
        if fault.host != "cluster" or fault.holder == ISOLATED:
            self._fleet.signal(fault.pid, signal.SIGKILL)
        elif leader := self._fleet.leader_of(fault.pid):
            # All of it: one worker killed while it holds django-q2's queue lock would hang the others for good.
            self._fleet.kill(leader)

    def freeze(self, fault, random):
        self._pick_process(fault, random, HOSTS)
        self._fleet.signal(fault.pid, signal.SIGSTOP)
        self._last(random)
        self._fleet.signal(fault.pid, signal.SIGCONT)
        self._taken.discard(fault.pid)

    def flush_redis(self, fault, random):
        with self._turns["redis"], self._fleet.redis.connect() as client:
            client.flushall()

    def freeze_redis(self, fault, random):
        with self._turns["redis"]:
            self._fleet.redis.freeze()
            self._last(random, longest=1.2)
            self._fleet.redis.thaw()

    def restart_redis(self, fault, random):
        with self._turns["redis"]:
            self._fleet.redis.stop()
            self._last(random, longest=0.7)
            self._fleet.redis.start()

    def restart_database(self, fault, random):
        fault.servers = ("database",)
        with self._turns["database"]:
            fault.began = time.monotonic()
            self._fleet.database.stop(random.choice(_STOPS[self._fleet.stack.database]))
            self._fleet.database.start()

    def lock_database(self, fault, random):
        """Another program holds SQLite's write lock."""
        with self._turns["database"], self._fleet.tables.writing():
            fault.began = time.monotonic()
            self._last(random)

    def cut(self, fault, random):
        self._trouble(fault, random, "cut")

    def stall(self, fault, random):
        self._trouble(fault, random, "stall")

    def delay(self, fault, random):
        self._trouble(fault, random, "delay")

    def lose_answers(self, fault, random):
        """The database commits, and the client never learns of it."""
        statement = random.choice([b"COMMIT", b"COMMIT", b"UPDATE "])
        self._trouble(fault, random, statement, choices=[("database",)], longest=0.5)

    def deploy(self, fault, random):
        """The old and the new release run side by side, and then the old one is asked to stop."""
        fleet = self._fleet
        with fleet.changing:
            old_web = fleet.leaders["web"].pid
            # uWSGI ignores SIGTERM while it loads the site, and would then serve the old release for good.
            while not fleet.workers_of(old_web) and not self._stopping.wait(0.2):
                pass
            fleet.release += 1
            sync = fleet.manage("maintenance", "sync")
            for host in [host for host in fleet.leaders if host != "steady"]:
                old = fleet.leaders[host]
                fleet.start(host)
                self._stopping.wait(1.5)
                old.terminate()
        sync.wait(60)
        # A gunicorn worker that has just forked misses SIGTERM, and is killed 30 s later in the middle of a request.
        if fleet.stack.server == "gunicorn" and not self._stopping.wait(1.5):
            for pid in fleet.workers_of(old_web):
                fleet.signal(pid, signal.SIGTERM)

    def hang_function(self, fault, random):
        self._plant("hung_function", ["good"])

    def hang_item(self, fault, random):
        self._plant("hung_items", ["good"] * random.randrange(3) + ["hung"] + ["good"] * 5)

    def bad_rows(self, fault, random):
        self._plant("bad_rows", ["bad"] * STRETCH + ["good"] * 20)

    def refuse_alert(self, fault, random):
        self._fleet.webhook.refuse_next_notice()

    def stop_webhook(self, fault, random):
        with self._fleet.webhook.down():
            self._last(random)

    def _plant(self, task, kinds):
        with self._turns["database"]:
            self._fleet.tables.insert(
                "soak_job (task, kind, planted)", [(task, kind, time.monotonic()) for kind in kinds]
            )

    def _trouble(self, fault, random, kind, choices=(("database",), ("redis",), ("database", "redis")), **how_long):
        fault.servers, fault.host = random.choice(choices), random.choice(HOSTS[:3])
        if run := self._holder(random, HOSTS):
            fault.host, fault.holder = run.host, run.task
        with ExitStack() as stack:
            for server in fault.servers:
                stack.enter_context(self._fleet.proxies[fault.host, server].trouble(kind))
            self._last(random, **how_long)

    def _deleting_a_tree(self):
        """A run that is among a thread's posts right now, if one turns up on a host that may be killed."""
        give_up = time.monotonic() + _WAIT_FOR_A_TREE
        while time.monotonic() < give_up and not self._stopping.wait(0.02):
            for run in self._journal.runs(TREES)[-1:]:
                at_work = run.ended is None and len(run.steps) > 2 and run.last_step > time.monotonic() - 0.1
                if at_work and run.host != "steady" and run.pid not in self._taken:
                    return run
        return None

    def _pick_process(self, fault, random, hosts, run=None):
        if run := run or self._holder(random, hosts):
            fault.host, fault.pid, fault.holder = run.host, run.pid, run.task
        else:
            while not (free := sorted(set(self._fleet.workers("web")) - self._taken)):
                if self._stopping.wait(0.1):
                    raise RuntimeError("The soak is over.")
            fault.host, fault.pid = "web", random.choice(free)
        self._taken.add(fault.pid)
        fault.began = time.monotonic()

    def _holder(self, random, hosts):
        """A run that is at work right now, if one turns up within a second."""
        for _ in range(20 if random.random() < _AIMED else 0):
            recent = time.monotonic() - 0.5
            runs = [run for run in self._journal.runs() if run.ended is None and run.last_step > recent]
            runs = [run for run in runs if run.host in hosts or run.task == ISOLATED]  # a process of its own
            if runs := [run for run in runs if run.pid not in self._taken]:
                return random.choice(runs)
            time.sleep(0.05)
        return None

    def _last(self, random, longest=1.8):
        """`longest` is in leases."""
        self._stopping.wait(random.uniform(0.1, longest) * LEASE)
