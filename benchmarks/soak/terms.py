"""What the site, the harness and the checker agree on. Times are seconds."""

from itertools import product

# A tenth of the package's defaults, or the tasks would sit out most of the faults.
LEASE = 3.0
BACK_OFF_SCALE = 0.1
REDELIVERY = 10  # django-q2's `retry`

WATCHDOG = "maintenance.watchdog"
PLAIN = ("plain", "heavy")  # nothing but check_in() stops these
SAVING = ("accounts", "account_pages")
PURGING = ("tokens", "carts")
VISITED = (*SAVING, *PURGING)  # visitors write the rows of these
TASKS = (*PLAIN, "atomic", "rows", "pages", "feed", *VISITED, WATCHDOG)

# What a writing visitor draws from. To withdraw a row is to take it out of items().
WRITES = [
    *product(SAVING, ["insert", "update", "update", "withdraw", "delete"]),
    *product(PURGING, ["insert", "insert", "update", "withdraw", "withdraw", "withdraw", "delete"]),
]
CONNECTION_LOST = "connection lost"

TABLE_SIZES = {"rows": 120, "pages": 300}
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
