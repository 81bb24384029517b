"""What the site, the harness and the checker agree on. Times are seconds."""

import re
from itertools import product

# A tenth of the package's defaults, or the tasks would sit out most of the faults.
LEASE = 3.0
BACK_OFF_SCALE = 0.1
TIMEOUT = 2.0  # of the tasks that hang
REDELIVERY = 10  # django-q2's `retry`

WATCHDOG = "maintenance.watchdog"
PLAIN = ("plain", "heavy")  # nothing but check_in() stops these
ISOLATED = "isolated"
COUNTING = ("atomic", ISOLATED)
TENANTS = {"tenants/large": 100, "tenants/small": 10, "tenants/tiny": 5}  # jobs, and their rows
SPLIT = "split"
ON_CLUSTER = ("heavy", SPLIT)
NOT_ATOMIC = ("loose_accounts", "loose_pages")
ACCOUNTS = ("accounts", "account_pages", *NOT_ATOMIC)
SAVING = (*ACCOUNTS, SPLIT)
TREES = "threads"  # Its rows have too many dependants for one transaction.
SMALL_PURGES = ("tokens", "carts")
PURGING = (*SMALL_PURGES, TREES)
VISITED = (*SAVING, *PURGING)  # visitors write the rows of these
TASKS = (*PLAIN, *COUNTING, "rows", "pages", "feed", *TENANTS, *VISITED, WATCHDOG)
BACKFILLS = "backfills"  # To a visitor, this stands for whichever backfill is at work.
BLOCKED = ("hung_function", "hung_items", "bad_rows")  # these have work only when a fault plants it

# What a writing visitor draws from. An update changes a field that no task changes, and a deposit changes one that
# the task changes too. To withdraw a row is to take it out of items().
WRITES = [
    *product(ACCOUNTS, ["insert", "insert", "update", "deposit", "withdraw", "delete"]),
    *product(SMALL_PURGES, ["insert", "insert", "update", "withdraw", "withdraw", "withdraw", "delete"] * 2),
    *product([TREES], ["insert", "insert", "update", "reply", "react", "edit", "withdraw"] * 2),
    *product([SPLIT], ["update", "deposit"] * 3),  # its rows stay, so that each pass owes every one
    *product([BACKFILLS], ["move"] * 12),  # changes the column that the backfill is ordered by
]
DEPOSIT = 100_000  # An audit adds 1 to a balance, so the balance shows how many of each it has had.
CONNECTION_LOST = "connection lost"
DATABASE_LOCKED = "database is locked"
SQLITE_FILE = "soak.sqlite3"

TABLE_SIZES = {"rows": 120, "pages": 300, **TENANTS}
BACKFILL_SIZE = 90  # none is bad, so it can be done
SPLIT_SIZE = 200
SPLIT_WORKERS = (3, 2, 4, 1)  # release by release
# A new thread has this many posts, each with this many reactions. A purge loads at most 1,000 rows in a transaction.
POSTS, REACTIONS = 30, 40
LASTING_THREADS = 10  # These are never due. As on a real site, most of the table stays, so the brake does not ask.
STRETCH = 60  # bad rows in a row: six times max_consecutive_errors
FEED_RATE = 10  # new items a second
FEED_BACKLOG = 200  # at most, or a slow machine would end the soak with items that it had not yet reached


def backfill(storm):
    return f"backfill_{storm}"


def gate(backfill):
    """The name of the receipt that says how many rows had been handled when a backfill's gate was found open."""
    return f"{backfill} gate"


def is_bad(number):
    """It fails every time, and must end in quarantine."""
    return number % 97 == 0


def is_closed(task, number):
    """An account that the batch deletes, where it would save any other."""
    return task != SPLIT and number % 4 == 0


def closing(task, number):
    """The name of the receipt that says how many of the visitor's changes the batch had seen when it deleted a row."""
    return f"{task} closed {number}"


def post_deleted(thread):
    """The name of the receipts that the post_delete receiver writes for this thread's posts."""
    return f"post of {thread} deleted"


def partly_deleted(text):
    """The key of the thread that an alert calls partly deleted, or None."""
    return int(re.search(r"\d+", text)[0]) if "partly deleted" in text else None


def is_flaky(number):
    """A feed item that fails once, and must come back as a retry."""
    return number % 41 == 0


def is_notable(number):
    """A feed item that raises a notice."""
    return number % 25 == 0 and not is_bad(number)


def planted_alert(alert):
    """What names a canary's alert or a feed's notice on any channel. None for other alerts."""
    if alert["task"].startswith("canary_"):
        return alert["task"], alert["kind"], ""
    return ("feed", "notice", alert["text"]) if (alert["task"], alert["kind"]) == ("feed", "notice") else None
