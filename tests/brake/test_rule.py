"""The three conditions, confirm_over, and the memory of earlier passes."""

import pytest
from django.core.exceptions import ImproperlyConfigured

from maintenance import Feed, task
from maintenance.declare import registry, validate
from maintenance.rules.brake import (
    Approval,
    Brake,
    Figures,
    HeldBy,
    Hold,
    Passes,
    is_too_large,
    parse_confirm_over,
)
from maintenance.rules.deletions import Deletions
from maintenance.rules.round_total import RoundTotal
from maintenance.store.codec import decode, encode
from tests.brake.purges import purge

DAY = 86400.0


@pytest.mark.parametrize(
    ("figures", "confirm_over", "largest", "held"),
    [
        (Figures(101, 0.51, 101), "auto", 10, True),
        (Figures(101, 0.5, 101), "auto", 10, False),
        (Figures(100, 1.0, 100), "auto", 0, False),
        (Figures(1, 1.0, 101), "auto", 0, True),
        (Figures(110, 1.0, 110), "auto", 11, False),
        (Figures(111), "auto", 11, True),
        (Figures(5, 0.01, 5), 4, 1000, True),
        (Figures(5000, 1.0, 5000), 5000, 0, False),
        (Figures(3, 0.3, 3), 0.25, 1000, True),
        (Figures(5000, 1.0, 5000), 1.0, 0, False),
        (Figures(0), 0.0, 0, False),
    ],
)
def test_what_is_too_large(figures, confirm_over, largest, held):
    assert is_too_large(figures, confirm_over, largest) is held


@pytest.mark.parametrize(
    ("given", "parsed"),
    [("50%", 0.5), (" 12.5 % ", 0.125), (0.5, 0.5), ("0.5", 0.5), (1.0, 1.0), (1, 1), ("1000", 1000), (0, 0)],
)
def test_confirm_over_as_people_type_it(given, parsed):
    assert (found := parse_confirm_over(given), type(found)) == (parsed, type(parsed))


@pytest.mark.parametrize("given", [True, False, -1, 50.0, "150%", "1,000", "half", "", float("nan"), [5]])
def test_any_other_confirm_over_is_refused_with_the_fix(given):
    with pytest.raises(ImproperlyConfigured, match=r'confirm_over=.* such as "50%".* or None'):
        purge(confirm_over=given)


def test_a_feed_has_no_table_to_take_a_share_of():
    methods = dict.fromkeys(("fetch", "key", "process"), lambda self, value: None)
    with pytest.raises(ImproperlyConfigured, match="whole number"):
        task(name="job")(type("Job", (Feed,), {**methods, "confirm_over": "50%"}))
        registry.get("job")


def test_a_purges_flags_are_parsed_and_the_settings_override_them(settings):
    settings.MAINTENANCE = {"TASKS": {"job": {"delete_files": "Yes", "confirm_over": "None"}}}
    purge(call_delete="no")
    batch = validate.new_batch(job := registry.get("job"))
    assert (batch.call_delete, batch.delete_files) == (False, True)
    assert validate.limits(batch, job.limits).confirm_over is None


@pytest.mark.parametrize("value", [lambda self: None, "sometimes"])
def test_nothing_but_a_flag_is_taken_for_delete_files(value):
    with pytest.raises(ImproperlyConfigured, match=r"delete_files.* must be True or False"):
        purge(delete_files=value)


def test_the_largest_pass_leaves_out_the_first_and_lasts_a_year():
    passes = Passes().added(0, 0).added(9000, DAY).added(500, 2 * DAY)
    for day in range(3, 800):
        passes = passes.added(400 - day // 2, day * DAY)
        assert len(passes.largest) <= 14
        if day in (3, 367):
            assert passes.largest_at(day * DAY) == 500
    assert 150 < passes.largest_at(800 * DAY) <= 400 - (800 - 366) // 2


def test_a_round_counts_a_shared_table_once_and_stays_small():
    shared = RoundTotal().plus(10, 10, "a", None).plus(20, 20, "a", 90).plus(30, 30, "a", 70)
    assert shared.figures() == Figures(60, 0.6, 60)
    tenants = RoundTotal()
    for number in range(100):
        tenants = tenants.plus(1, 1, str(number), 4).bounded()
    assert tenants.figures() == Figures(100, 0.25, 100) and len(tenants.tables) < 10


HOLD = Hold(by=HeldBy.SIZE, at=2.5, items=7, deletions=Deletions(deletes={"a.B": 7}), confirm_over=1.0)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("brake", Brake()),
        ("brake", Brake(Passes(True, ((1.5, 3),)), HOLD, 2.5, 4, "rule")),
        ("approval", Approval(2.5, 3.5, None, True)),
        ("round_total", RoundTotal(passes=Passes(True, ((1.5, 3),)), tables={"a": (1, None)})),
    ],
)
def test_what_is_stored_comes_back_as_it_went(column, value):
    assert decode(column, encode(column, value)) == value
