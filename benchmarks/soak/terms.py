"""What the site, the harness and the checker agree on. Times are seconds."""

from itertools import product

# A tenth of the package's defaults, or the tasks would sit out most of the faults.
LEASE = 3.0
BACK_OFF_SCALE = 0.1
TIMEOUT = 2.0  # of the tasks that hang
REDELIVERY = 10  # django-q2's `retry`

WATCHDOG = "maintenance.watchdog"
PLAIN = ("plain", "heavy")  # nothing but check_in() stops these
SAVING = ("accounts", "account_pages")
PURGING = ("tokens", "carts")
VISITED = (*SAVING, *PURGING)  # visitors write the rows of these
TASKS = (*PLAIN, "atomic", "rows", "pages", "feed", *VISITED, WATCHDOG)
BLOCKED = ("hung_function", "hung_items", "bad_rows")  # these have work only when a fault plants it

# What a writing visitor draws from. To withdraw a row is to take it out of items().
WRITES = [
    *product(SAVING, ["insert", "update", "update", "withdraw", "delete"]),
    *product(PURGING, ["insert", "insert", "update", "withdraw", "withdraw", "withdraw", "delete"]),
]
CONNECTION_LOST = "connection lost"

TABLE_SIZES = {"rows": 120, "pages": 300}
STRETCH = 60  # bad rows in a row: six times max_consecutive_errors
FEED_RATE = 10  # new items a second


def is_bad(number):
    """It fails every time, and must end in quarantine."""
    return number % 97 == 0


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
