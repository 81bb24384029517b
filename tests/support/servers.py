"""Real servers on free loopback ports, each stopped by its process id."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psycopg
import pymysql
import redis

HOST = "127.0.0.1"


class Missing(Exception):
    """The server's program is not installed."""


def wait_for(condition, timeout=30, what=None):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition}")
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def program(name, *folders):
    if found := shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"], "/usr/sbin"])):
        return found
    raise Missing(f"{name} is not installed")


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self, durable=False):
        self.durable = durable  # whether a commit outlives a crash
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="maintenance-server-"))
        self.process = None
        self.user = {}
        if os.geteuid() == 0:  # database servers refuse to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid}

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def prepare(self):
        """Create the data folder, where the server needs one."""

    def run(self, *command):
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **self.user)

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(self.command(), stdout=output, stderr=output, cwd=self.folder, **self.user)

        def ready():
            assert self.process.poll() is None, log.read_text()
            with suppress(redis.RedisError, psycopg.OperationalError, pymysql.OperationalError):
                self.connect().close()
                return True

        wait_for(ready, 60, type(self).__name__)

    def stop(self, how=None):
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(60)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Redis(Server):
    stop_signal = signal.SIGKILL

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def command(self):
        return [program("redis-server"), "--bind", HOST, "--port", str(self.port), "--save", ""]

    def connect(self):
        client = redis.Redis.from_url(self.url)
        client.ping()
        return client

    def caches(self, backend="django_redis.cache.RedisCache", **extra):
        return {"default": {"BACKEND": backend, "LOCATION": self.url, **extra}}


class PostgreSQL(Server):
    stop_signal = signal.SIGINT

    def prepare(self):
        self.bin = Path(program("initdb", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True))).parent
        self.run(
            self.bin / "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )

    def command(self):
        fsync = "on" if self.durable else "off"
        return [self.bin / "postgres", "-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-c", f"fsync={fsync}"]

    def connect(self, name="postgres"):
        return psycopg.connect(host=HOST, port=self.port, user="test", dbname=name, autocommit=True)

    def create_database(self, name):
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": name,
            "USER": "test",
            "HOST": HOST,
            "PORT": self.port,
        }


class MariaDB(Server):
    stop_signal = signal.SIGKILL

    def prepare(self):
        self.options = [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=16M",
        ]
        self.program = program("mariadbd")
        self.run(
            program("mariadb-install-db"), *self.options, "--auth-root-authentication-method=normal", "--skip-test-db"
        )

    def command(self):
        network = [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [self.program, *self.options, *network, f"--innodb-flush-log-at-trx-commit={int(self.durable)}"]

    def connect(self, name=None):
        return pymysql.connect(host=HOST, port=self.port, user="root", database=name, ssl_disabled=True)

    def create_database(self, name):
        with self.connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return {
            "ENGINE": "django.db.backends.mysql",
            "NAME": name,
            "USER": "root",
            "HOST": HOST,
            "PORT": self.port,
            "OPTIONS": {"ssl_disabled": True},  # or PyMySQL loads the system's certificates for each connection
        }


class MySQL(MariaDB):
    """From the folder that MYSQL_BIN names, since Debian has no MySQL and its `mysqld` is MariaDB."""

    def prepare(self):
        self.program = program("mysqld", os.path.abspath(os.environ.get("MYSQL_BIN", "/usr/sbin")))
        if b"MariaDB" in subprocess.check_output([self.program, "--version"]):
            raise Missing("MySQL is not installed. Set MYSQL_BIN to the folder of its mysqld")
        self.options = [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            "--innodb-redo-log-capacity=16M",
            "--performance-schema=OFF",
            "--max-allowed-packet=16M",  # as MariaDB has it
            "--skip-log-bin",
            "--loose-mysqlx=OFF",
        ]
        self.run(self.program, *self.options, "--initialize-insecure")
