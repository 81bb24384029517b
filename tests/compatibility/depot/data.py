"""The rows that the batches work on. Values tie, and their order differs from that of the keys."""

import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import NAMESPACE_DNS, uuid5

from django.conf import settings

from depot import models

NUMBERS = range(12)
TEXTS = ["", "Zoë", 'it\'s "quoted"', "日本\\語"]
START = datetime(2024, 3, 31, 0, 59, 59, tzinfo=UTC if settings.USE_TZ else None)


def fill():
    for number in NUMBERS:
        tie = number * 3 % 4
        models.Row.objects.create(
            number=number,
            rank=number % 3 - 1,
            text=TEXTS[tie],
            moment=START + timedelta(microseconds=500_000 * tie + tie // 3),
            day=START.date() + timedelta(days=tie),
            amount=Decimal("0.0500") * (tie - 1),
            ratio=[-1e-7, 0.1 + 0.2, 1 / 3, 1e22][tie],
            length=timedelta(days=tie - 1, microseconds=tie),
            blob=[b"\x00", b"\x00\xff", b"a'b", b"\xfe"][tie],
            maybe=None if number % 2 else tie,
            parent=models.Row.objects.filter(number=tie).first(),
        )
        models.TextKey.objects.create(number=number, id=f"{TEXTS[tie]}{number}")
        models.UuidKey.objects.create(number=number, id=uuid5(NAMESPACE_DNS, str(number)))
        models.MomentKey.objects.create(number=number, id=START + timedelta(milliseconds=250 * number))
        models.DecimalKey.objects.create(number=number, id=Decimal("0.25") * (number - 3))
        models.CompositeKey.objects.create(number=number, shelf=number % 3, label=TEXTS[tie])
        _stamp(models.Stamped, [number])
    _stamp(models.StampedTogether, NUMBERS[:6])
    _stamp(models.StampedTogether, NUMBERS[6:])


def _stamp(model, numbers):
    """Insert rows in one statement, so that the database gives them one time, later than any before."""
    while True:
        time.sleep(0.002)  # SQLite's clock counts milliseconds
        model.objects.bulk_create(model(number=number) for number in numbers)
        rows = model.objects.filter(number__in=numbers)
        if rows[0].created.microsecond:  # at a whole second, release 0.1 repeats a row by itself
            return
        rows.delete()
