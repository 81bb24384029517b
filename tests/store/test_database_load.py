"""database_load() behind PgBouncer, and beside MySQL's idle threads. Run these with --mysql too."""

import signal
import struct
import threading
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from django.db import connections

from maintenance.contrib import database_load
from tests.conftest import point, skip_or_fail
from tests.support import servers
from tests.support.marks import on_postgresql
from tests.support.servers import HOST, wait_for

on_mysql = pytest.mark.parametrize("database", ["mariadb"], indirect=True)
pytestmark = pytest.mark.usefixtures("database")
POOL_SIZE = 4
COM_REGISTER_SLAVE, COM_BINLOG_DUMP = 0x15, 0x12  # A replica sends these two commands when it connects.


class PgBouncer(servers.Server):
    stop_signal = signal.SIGKILL

    def __init__(self, server):
        super().__init__()
        self.server = server

    def prepare(self):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\nsite = host={HOST} port={self.server.port} user=test\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {POOL_SIZE}\n"
        )

    def command(self):
        return [servers.program("pgbouncer"), "pgbouncer.ini"]

    def connect(self):
        options = {"autocommit": True, "prepare_threshold": None}
        return psycopg.connect(host=HOST, port=self.port, user="test", dbname="site", **options)


@contextmanager
def as_other(config):
    before = connections.settings["other"]
    point("other", config)
    try:
        yield
    finally:
        point("other", before)


@contextmanager
def busy_clients(count, connect, statement):
    stop = threading.Event()

    def work():
        with closing(connect()) as client:
            while not stop.is_set():
                client.cursor().execute(statement)

    threads = [threading.Thread(target=work) for _ in range(count)]
    for each in threads:
        each.start()
    try:
        yield
    finally:
        stop.set()
        for each in threads:
            each.join()


def answer(limit):
    return database_load(limit, using="other")()


@on_postgresql
def test_behind_pgbouncer_it_counts_while_it_can_and_holds_the_work_when_clients_queue(databases):
    with ExitStack() as stack:
        try:
            pooler = stack.enter_context(PgBouncer(databases.servers["postgresql"]))
        except servers.Missing as missing:
            skip_or_fail(missing)
        stack.enter_context(as_other({**connections.settings["default"], "PORT": pooler.port}))
        wait_for(lambda: answer(0) == "")
        with busy_clients(2, pooler.connect, "SELECT pg_sleep(0.1)"):
            wait_for(lambda: "has 2 active sessions" in answer(1))
            wait_for(lambda: answer(2) == "")
        with busy_clients(4 * POOL_SIZE, pooler.connect, "SELECT pg_sleep(0.1)"):
            wait_for(lambda: "behind a connection pooler" in answer(2 * POOL_SIZE), 10)
        wait_for(lambda: answer(0) == "")


@pytest.fixture
def primary(pytestconfig):
    """A server with a running event scheduler, a replica that waits for writes, and an account with no privilege."""

    class Primary(servers.MySQL if pytestconfig.getoption("mysql") else servers.MariaDB):
        def command(self):
            options = [each for each in super().command() if each != "--skip-log-bin"]
            return [*options, "--log-bin=binlog", "--server-id=1", "--event-scheduler=ON"]

    with Primary() as server, closing(server.connect()) as replica:
        server.config = server.create_database("site")
        cursor = replica.cursor()
        cursor.execute(f"CREATE USER plain@'{HOST}'")
        cursor.execute(f"GRANT ALL ON site.* TO plain@'{HOST}'")
        cursor.execute("SET @master_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4")
        replica._execute_command(COM_REGISTER_SLAVE, struct.pack("<IBBBHII", 2, 0, 0, 0, 0, 0, 0))
        replica._read_packet()
        replica._execute_command(COM_BINLOG_DUMP, struct.pack("<IHI", 4, 0, 2))
        replica._read_packet()
        yield server


@on_mysql
def test_an_idle_replica_and_the_event_scheduler_are_no_load(primary):
    with as_other(primary.config):
        assert answer(0) == ""
        with busy_clients(2, primary.connect, "SELECT SLEEP(0.1)"):
            wait_for(lambda: "has 2 active sessions" in answer(1))

    with as_other({**primary.config, "USER": "plain"}):
        is_mariadb = connections["other"].mysql_is_mariadb
        wait_for(lambda: answer(1) == "", 5)
        # MySQL gives such an account no way to tell the replica from another account's query.
        wait_for(lambda: answer(0) == "" if is_mariadb else "PROCESS privilege" in answer(0), 5)
        with busy_clients(2, primary.connect, "SELECT SLEEP(0.1)"):
            wait_for(lambda: "PROCESS privilege" in answer(1), 5)
