"""Kinds of ordering column, each with values as the ORM, a default and raw SQL would write them."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

from django.apps.registry import Apps
from django.db import connection, models
from django.db.models import F
from django.db.models.functions import Lower, Now


class SingleFloat(models.FloatField):
    def db_type(self, connection):
        return "float" if connection.vendor == "mysql" else "real"


class Shouting(models.CharField):
    def from_db_value(self, value, expression, connection):
        return value.upper()


class Cents(models.IntegerField):
    """Read as whole units, so the value in Python has lost something."""

    def from_db_value(self, value, expression, connection):
        return value // 100


class Reversed(models.CharField):
    """Changed on the way in and on the way out, as an encrypted column is."""

    def from_db_value(self, value, expression, connection):
        return value[::-1]

    def get_prep_value(self, value):
        return value[::-1]


@dataclass
class Kind:
    make: object  # takes a field's options, and gives the field
    values: list
    raw: dict = field(default_factory=dict)  # SQL literals by vendor
    default: object = None
    source: object = None  # the field that a generated column is computed from


def text(**collations):
    def make(**options):
        return models.CharField(max_length=20, db_collation=collations.get(connection.vendor), **options)

    return make


def generated(expression, output):
    return lambda: models.GeneratedField(expression=expression, output_field=output, db_persist=True)


def quoted(*literals):
    return [f"'{each}'" for each in literals]


WORDS = ["", " ", "a", "A", "a ", "á", "B", "b", "ß", "ss", "10", "9", "it's", "100%", "\\", "😀", "😁", "None"]
MOMENT = datetime(2024, 3, 31, 1, 30, tzinfo=UTC)
FLOATS = [0.0, -0.0, 0.1, 0.1 + 0.2, 0.3, 1 / 3, -2.7, 1e-30, 1e30, 16_777_217.0, 1.2345678, 1.2345679]
UUIDS = [UUID(f"{a}0000000-0000-{v}000-8000-00000000000{b}") for a, v, b in ("a1f", "f1a", "04b", "b40", "c7c")]

KINDS = {
    "integer": Kind(models.BigIntegerField, [-(2**63), -1, 0, 9, 10, 2**53, 2**53 + 1, 2**63 - 1], default=9),
    "text": Kind(text(), WORDS, default="a"),
    "text, ignoring case": Kind(text(sqlite="NOCASE", postgresql="und-x-icu", mysql="utf8mb4_unicode_ci"), WORDS),
    "text, by bytes": Kind(text(sqlite="RTRIM", postgresql="C", mysql="utf8mb4_bin"), WORDS),
    "long text": Kind(models.TextField, ["x" * 1100 + end for end in "edcba"] + ["x", "y"]),
    "uuid": Kind(models.UUIDField, UUIDS, {"sqlite": quoted(*UUIDS[:2], UUIDS[2].hex.upper())}),
    "date": Kind(
        models.DateField,
        [date.min, date(999, 1, 1), date(2024, 2, 29), date(2024, 3, 1), date.max],
        {"sqlite": quoted("2024-3-1", "20240229")},
    ),
    "time": Kind(
        models.TimeField,
        [time.min, time(10), time(10, 0, 0, 80_000), time.max],
        {"sqlite": quoted("10:00", "10:00:00.080", "10:00:00.000")},
    ),
    "datetime": Kind(
        models.DateTimeField,
        [MOMENT + timedelta(microseconds=each) for each in (0, 1, 80_000, 10**6, -(10**12))],
        {
            "sqlite": quoted(
                "2024-03-31 01:30:00.080", "2024-03-31T01:30:00", "2024-03-31 01:30", "2024-03-31 01:30:00Z"
            )
        },
        default=Now(),
    ),
    "duration": Kind(
        models.DurationField,
        [timedelta(days=each) for each in (-1.5, 0, 1e-9, 30, 362, 365)],
        {"postgresql": quoted("1 year", "1 month", "24 hours", "-1 day +2 hours")},
    ),
    "decimal": Kind(
        lambda **options: models.DecimalField(max_digits=22, decimal_places=2, **options),
        [Decimal(each) for each in ("-0.01", "0", "1.10", "1.01", "12345678901234567.01", "12345678901234567.02")],
        {"sqlite": ["1.005", "1.1 + 2.2", "1.0149"]},
        default=Decimal("1.10"),
    ),
    "float": Kind(
        models.FloatField,
        [*FLOATS, 5e-324],
        {"sqlite": ["9e999", "-9e999"], "postgresql": quoted("NaN", "Infinity", "-Infinity")},
        default=0.1,
    ),
    "single-precision float": Kind(SingleFloat, FLOATS, default=0.1),
    "boolean": Kind(models.BooleanField, [False, True], {"sqlite": ["2", "-1"], "mysql": ["2", "-1"]}, default=True),
    "binary": Kind(models.BinaryField, [b"", b"\0", b"\0\0", b"a", b"A", b"a ", b"\xff\xfe", b"'\\"]),
    "ip address": Kind(
        models.GenericIPAddressField,
        ["10.0.0.9", "10.0.0.10", "9.9.9.9", "::1", "2001:db8::a", "::ffff:10.0.0.9"],
        {
            "sqlite": quoted("0:0:0:0:0:0:0:1", "2001:DB8::A"),
            "mysql": quoted("0:0:0:0:0:0:0:1", "2001:0db8::a"),
            "postgresql": quoted("10.0.0.9/24", "2001:db8::a/64"),
        },
    ),
    "generated text": Kind(generated(Lower("source"), models.CharField(max_length=20)), WORDS, source=text()),
    "generated decimal": Kind(
        generated(F("source") / 3.0, models.DecimalField(max_digits=9, decimal_places=2)),
        [0, 1, 2, 10, -7],
        source=models.IntegerField,
    ),
    "read in capitals": Kind(lambda **options: Shouting(max_length=20, **options), WORDS),
    "read rounded": Kind(Cents, [-150, 0, 1, 99, 100, 150, 199, 1000]),
    "stored reversed": Kind(lambda **options: Reversed(max_length=20, **options), ["ab", "ba", "az", "za", "m"]),
}


@contextmanager
def table(**fields):
    """A model whose table lasts for the block. `number` tells rows apart without the key's help."""
    meta = type("Meta", (), {"app_label": "shop", "apps": Apps()})
    counts = {name: models.IntegerField(db_default=0) for name in ("number", "shelf", "done")}
    model = type("Sample", (models.Model,), {"__module__": __name__, "Meta": meta, **counts, **fields})
    with connection.schema_editor() as editor:
        editor.create_model(model)
    try:
        yield model
    finally:
        with connection.schema_editor() as editor:
            editor.delete_model(model)


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
