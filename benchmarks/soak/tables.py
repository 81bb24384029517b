"""Reads the site's own tables, for the checker."""

from psycopg.rows import namedtuple_row

from benchmarks.soak import terms

_VISITED = (
    "SELECT * FROM soak_account",
    "SELECT * FROM soak_token",
    "SELECT *, ARRAY(SELECT updates FROM soak_line WHERE cart_id = soak_cart.id) AS lines FROM soak_cart",
)


def read(postgresql):
    """All as of one moment, since the site may be writing."""
    with postgresql.connect("soak") as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        receipts = connection.execute("SELECT task, number FROM soak_receipt ORDER BY id").fetchall()
        cursor = connection.cursor(row_factory=namedtuple_row)
        writes = cursor.execute("SELECT * FROM soak_write ORDER BY id").fetchall()
        jobs = cursor.execute("SELECT * FROM soak_job ORDER BY id").fetchall()
        counts = connection.execute("SELECT task, number FROM soak_row WHERE task = ANY(%s)", [[*terms.BLOCKED]])
        job_counts = dict(counts.fetchall())
        visited = {task: {} for task in terms.VISITED}
        for query in _VISITED:
            for row in cursor.execute(query):
                visited[row.task][row.id] = row
    return {"receipts": receipts, "writes": writes, "visited": visited, "jobs": jobs, "job_counts": job_counts}
