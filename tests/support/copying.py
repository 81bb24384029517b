"""Real copies of the test's database, made with each database's own tools, and the settings of other sites."""

import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

from django.db import connection, connections

from tests.conftest import point
from tests.support import internals, servers

PRODUCTION = {"SECRET_KEY": "production", "SECRET_KEY_FALLBACKS": [], "ALLOWED_HOSTS": ["shop.example"], "DEBUG": False}
STAGING = {"SECRET_KEY": "staging", "ALLOWED_HOSTS": ["staging.example"]}
LAPTOP = {"SECRET_KEY": "laptop", "ALLOWED_HOSTS": [], "DEBUG": True}
WORKER = {"SECRET_KEY": "worker", "ALLOWED_HOSTS": []}
# The tests' servers do not flush at each commit, so a killed one would lose its last writes.
CLEANLY = {"postgresql": signal.SIGINT, "mariadb": signal.SIGTERM}


class Copier:
    """Each method that makes a database gives its configuration, for `use`."""

    made = 0

    def __init__(self, kind, server, settings, folder, stack):
        self.kind, self.settings, self.folder, self.stack = kind, settings, folder, stack
        self.server = server
        self.original = self.config = dict(connection.settings_dict)
        self.servers = {server.port: server} if server else {}

    def use(self, config=None, **settings):
        """Go on as a new process. It has production's settings, but for those that are given."""
        self.config = config or self.config
        point("default", self.config)
        for name, value in (PRODUCTION | settings).items():
            setattr(self.settings, name, value)
        self.settings.ALLOWED_HOSTS = [*self.settings.ALLOWED_HOSTS, "testserver"]
        internals.forget_process_memory()

    def new_server(self):
        server = self.stack.enter_context(type(self.server)())
        self.servers[server.port] = server
        return server

    def dump(self, source=None, *, server=None, name=None):
        """Dump and restore into a new database, on the same server unless another is given."""
        Copier.made += 1
        name = name or f"copy{Copier.made}"
        if self.kind == "sqlite":
            target = self.config | {"NAME": str(self.folder / f"{name}.sqlite3")}
        else:
            target = (server or self.server).create_database(name)
        self.restore(source or self.config, target)
        return target

    def restore(self, source, target):
        if self.kind == "sqlite":
            with closing(sqlite3.connect(source["NAME"])) as old, closing(sqlite3.connect(target["NAME"])) as new:
                old.backup(new)
            return
        if self.kind == "postgresql":
            read, write = [self.server.bin / "pg_dump", "--clean", "--if-exists"], [self.server.bin / "psql", "-X"]
            user, port = "-U", "-p"
        else:
            read, write = (
                [servers.program(name), "--no-defaults", "--skip-ssl"] for name in ("mariadb-dump", "mariadb")
            )
            user, port = "-u", "-P"
        old, new = (["-h", it["HOST"], port, str(it["PORT"]), user, it["USER"], it["NAME"]] for it in (source, target))
        dumped = subprocess.run([*read, *old], check=True, capture_output=True).stdout
        subprocess.run([*write, *new], input=dumped, check=True, capture_output=True)

    def snapshot(self):
        """Copy the files of the present database, as a disk snapshot would, and serve them at another address."""
        connections.close_all()
        if self.kind == "sqlite":
            return self.config | {"NAME": str(shutil.copy(self.config["NAME"], self.folder / "snapshot.sqlite3"))}
        source, clone = self.servers[self.config["PORT"]], self.new_server()
        for server in (source, clone):
            server.stop(CLEANLY[self.kind])
        shutil.rmtree(clone.folder / "data")
        subprocess.run(["cp", "-a", source.folder / "data", clone.folder / "data"], check=True)
        for server in (source, clone):
            server.start()
        return self.config | {"PORT": clone.port}

    def restart(self):
        connections.close_all()
        if server := self.servers.get(self.config["PORT"]):
            server.stop(CLEANLY[self.kind])
            server.start()

    def other_address(self):
        """The present database, reached in another way."""
        if self.kind == "sqlite":
            (link := self.folder / "link.sqlite3").unlink(missing_ok=True)
            link.symlink_to(self.config["NAME"])
            return self.config | {"NAME": str(link)}
        if self.kind == "postgresql":
            return self.config | {"HOST": "localhost", "OPTIONS": {"hostaddr": servers.HOST}}
        return self.config | {"HOST": str(self.servers[self.config["PORT"]].folder / "socket")}
