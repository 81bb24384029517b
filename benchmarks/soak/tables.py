"""The harness's own way to the site's tables, past the proxies: it fills them, and reads them for the checker."""

import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager
from types import SimpleNamespace

from benchmarks.soak import terms
from tests.support.servers import MySQL, PostgreSQL

SERVERS = {"postgresql": PostgreSQL, "mysql": MySQL}
_SNAPSHOT = {
    "postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ",
    "mysql": "START TRANSACTION WITH CONSISTENT SNAPSHOT",
    "sqlite": "BEGIN",
}


class Tables:
    def __init__(self, kind, server, folder):
        self._kind, self._server, self._file = kind, server, folder / terms.SQLITE_FILE

    def fill(self, stack, storms, visitors):
        sizes = terms.TABLE_SIZES | {terms.backfill(storm): terms.BACKFILL_SIZE for storm in range(storms)}
        rows = [(task, number) for task, size in sizes.items() for number in range(1, size + 1)]
        self.insert("soak_row (task, number)", [*((task, 0) for task in terms.BLOCKED), *rows])
        self.insert("soak_thread (task, visitor, due, updates)", [(terms.TREES, "", False, 0)] * terms.LASTING_THREADS)
        if terms.SPLIT in stack.tasks:  # the table's first rows, so their keys count from 1
            owners = [visitors[row % len(visitors)] for row in range(terms.SPLIT_SIZE)]
            accounts = [(terms.SPLIT, owner, True, 0, 0, 0) for owner in owners]
            self.insert("soak_account (task, visitor, due, updates, audits, balance)", accounts)

    def insert(self, into, rows):
        marks = ", ".join(["?" if self._kind == "sqlite" else "%s"] * len(rows[0]))
        with self.writing() as cursor:
            cursor.executemany(f"INSERT INTO {into} VALUES ({marks})", rows)

    def writing(self):
        return self._transaction("BEGIN IMMEDIATE" if self._kind == "sqlite" else "BEGIN")

    def read(self):
        """All as of one moment, since the site may be writing."""
        with self._transaction(_SNAPSHOT[self._kind]) as cursor:
            cursor.execute("SELECT task, number FROM soak_receipt ORDER BY id")
            receipts = list(cursor.fetchall())
            cursor.execute("SELECT post_id, COUNT(*) FROM soak_reaction GROUP BY post_id")
            reactions = dict(cursor.fetchall())
            tables = ("write", "job", "row", "line", "post", "account", "token", "cart", "thread")
            writes, jobs, rows, lines, posts, *others = (_rows(cursor, table) for table in tables)
        updates = defaultdict(list)
        for line in lines:
            updates[line.cart_id].append(line.updates)
        visited = {task: {} for task in terms.VISITED}
        for table in others:
            for row in table:
                visited[row.task][row.id] = row
        for cart in visited["carts"].values():
            cart.lines = updates[cart.id]
        for thread in visited[terms.TREES].values():
            thread.posts = []
        for post in posts:
            post.reactions = reactions.get(post.id, 0)
            visited[terms.TREES][post.thread_id].posts.append(post)
        job_counts = {row.task: row.number for row in rows if row.task in terms.BLOCKED}
        return {"receipts": receipts, "writes": writes, "visited": visited, "jobs": jobs, "job_counts": job_counts}

    def read_jobs(self):
        """For waiting on the planted work. To read every table each second would slow the site down."""
        with self._transaction(_SNAPSHOT[self._kind]) as cursor:
            return {"receipts": [], "writes": [], "visited": {}, "jobs": _rows(cursor, "job"), "job_counts": {}}

    @contextmanager
    def _transaction(self, begin):
        connection = self._server.connect("soak") if self._server else sqlite3.connect(self._file, timeout=60)
        with closing(connection), closing(connection.cursor()) as cursor:
            cursor.execute(begin)
            yield cursor
            cursor.execute("COMMIT")


def _rows(cursor, table):
    cursor.execute(f"SELECT * FROM soak_{table} ORDER BY id")
    names = [column[0] for column in cursor.description]
    return [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in cursor.fetchall()]
