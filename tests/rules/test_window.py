"""Windows, by the wall clock. In 2030 Madrid skips 02:00-03:00 on 31 March and repeats it on 27 October."""

import math
import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from maintenance.rules import cron, window

ZONE = "Europe/Madrid"


def at(text):
    moment = datetime.fromisoformat(f"2030-{text}")
    return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(ZONE))).timestamp()


@pytest.mark.parametrize(
    ("given", "now", "opens", "closes"),
    [
        # 7 January is a Monday.
        ("22:00-06:00", "01-07 12:00", "01-07 22:00", "01-08 06:00"),
        ("22:00-06:00", "01-07 22:00", "01-07 22:00", "01-08 06:00"),
        ("22:00-06:00", "01-08 00:00", "01-08 00:00", "01-08 06:00"),
        ("22:00-06:00", "01-08 06:00", "01-08 22:00", "01-09 06:00"),
        ("22:00-00:00", "01-07 23:59", "01-07 23:59", "01-08 00:00"),
        ("fri 22:00-06:00", "01-11 03:00", "01-11 22:00", "01-12 06:00"),
        ("fri 22:00-06:00", "01-12 03:00", "01-12 03:00", "01-12 06:00"),
        ("sat,sun 00:00-24:00", "01-07 00:00", "01-12 00:00", "01-14 00:00"),
        ("mon-fri 01:00-05:00", "01-11 05:00", "01-14 01:00", "01-14 05:00"),
        ("fri-mon 00:00-24:00", "01-08 09:00", "01-11 00:00", "01-15 00:00"),
        (["sat,sun 00:00-24:00", "22:00-06:00"], "01-11 12:00", "01-11 22:00", "01-14 06:00"),
        (["13:00-14:00", "01:00-02:00"], "01-07 00:00", "01-07 01:00", "01-07 02:00"),
        (["01:00-09:00", "02:00-03:00"], "01-07 02:30", "01-07 02:30", "01-07 09:00"),
        # The clocks go forward.
        ("22:00-06:00", "03-30 12:00", "03-30 22:00+01:00", "03-31 06:00+02:00"),
        ("22:00-02:30", "03-30 12:00", "03-30 22:00", "03-31 03:00"),
        ("02:30-06:00", "03-31 00:00", "03-31 03:00", "03-31 06:00"),
        ("02:15-02:45", "03-31 00:00", "03-31 03:00", "03-31 03:30"),
        ("02:00-03:00", "03-31 00:00", "03-31 03:00", "03-31 04:00"),
        # They go back.
        ("22:00-06:00", "10-26 12:00", "10-26 22:00+02:00", "10-27 06:00+01:00"),
        ("02:00-03:00", "10-27 00:00", "10-27 02:00+02:00", "10-27 03:00+01:00"),
        ("02:15-02:45", "10-27 00:00", "10-27 02:15+02:00", "10-27 02:45+02:00"),
        ("02:15-02:45", "10-27 02:20+01:00", "10-28 02:15", "10-28 02:45"),
    ],
)
def test_when_it_next_opens_and_closes(given, now, opens, closes):
    windows = window.parse(given)
    assert window.next_open(windows, ZONE, at(now)) == at(opens)
    assert window.next_close(windows, ZONE, at(opens)) == at(closes)


def test_one_that_is_always_open_never_closes():
    assert window.next_close(window.parse("00:00-24:00"), ZONE, at("03-30 12:00")) == math.inf


@pytest.mark.parametrize(
    ("given", "start", "end", "hours"),
    [
        ("22:00-06:00", "01-07 07:00", "01-07 21:00", 0),
        ("22:00-06:00", "01-07 05:00", "01-07 23:00", 2),
        (["22:00-06:00", "23:00-07:00"], "01-07 12:00", "01-08 12:00", 9),
        ("22:00-06:00", "03-30 12:00", "03-31 12:00", 7),
        ("22:00-06:00", "10-26 12:00", "10-27 12:00", 9),
    ],
)
def test_only_open_time_is_counted(given, start, end, hours):
    assert window.seconds_open(window.parse(given), ZONE, at(start), at(end)) == hours * 3600


@pytest.mark.parametrize("zone", ["Europe/Madrid", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_it_is_open_exactly_when_the_wall_clock_says_so(zone):
    dice = random.Random(1)
    changes = ["03-30", "04-06", "09-07", "10-05", "10-26"]
    for _ in range(400):
        opens, length = dice.randrange(0, 1440, 15), dice.randrange(90, 1400, 15)
        closes = (opens + length) % 1440
        windows = window.parse(f"sat,sun {opens // 60}:{opens % 60:02}-{closes // 60}:{closes % 60:02}")
        moment = at(f"{dice.choice(changes)} 18:00") + dice.randrange(0, 14 * 3600, 60)
        wall = datetime.fromtimestamp(moment, ZoneInfo(zone))
        since = (wall.hour * 60 + wall.minute - opens) % 1440
        day = (wall.weekday() - (wall.hour * 60 + wall.minute < opens)) % 7
        if not wall.fold:  # a repeated hour opens and closes nothing a second time
            assert (window.next_open(windows, zone, moment) == moment) == (since < length and day >= 5)


@pytest.mark.parametrize(
    "typed", ["Mon-Fri 1:00-5:00", " monday - friday  01:00 \N{EN DASH} 05:00", "mon, tues,wed-fri 01:00-05:00"]
)
def test_it_is_read_as_people_type_it(typed):
    assert window.parse(typed)[0][:3] == (frozenset(range(5)), 60, 300)


@pytest.mark.parametrize(
    "wrong",
    [
        "",
        "night",
        "22-06",
        "22:00",
        "10-6am",
        "13pm-6am",
        "25:00-06:00",
        "22:60-23:00",
        "24:00-06:00",
        "22:00-24:01",
        "mon",
        "mo 01:00-02:00",
        "mon, 01:00-02:00",
        "mon- 01:00-02:00",
        "mon-wed-fri 01:00-02:00",
        "01:00-02:00 mon",
        "01:00-02:00,03:00-04:00",
        [],
        ["22:00-06:00", 5],
        ("22:00", "06:00"),
        22,
        True,
    ],
    ids=repr,
)
def test_a_malformed_one_is_shown_the_right_form(wrong):
    with pytest.raises(ValueError, match='"22:00-06:00", "sat,sun 00:00-24:00"'):
        window.parse(wrong)


@pytest.mark.parametrize(
    ("days", "numbers", "field"),
    [
        ("", range(7), "*"),
        ("daily at", range(7), "*"),
        ("Mondays", [0], "mon"),
        ("sat, sun", [5, 6], "sat,sun"),
        ("tues \N{EN DASH} Thursday", [1, 2, 3], "tue-thu"),
        ("sat-mon at", [5, 6, 0], "6,0,1"),
    ],
)
@pytest.mark.parametrize("time", ["22:00", "22:00:00", "10pm", "10:00 PM"])
def test_cron_and_window_take_the_same_spellings(days, numbers, field, time):
    assert cron.expression(f"{days} {time}") == f"0 22 * * {field}"
    assert window.parse(f"{days} {time} - 12am")[0][:3] == (frozenset(numbers), 22 * 60, 24 * 60)


@pytest.mark.parametrize("given", ["1:00-5:00pm", "9am-5:00"])
def test_am_or_pm_on_only_one_end_is_ambiguous(given):
    with pytest.raises(ValueError, match="write both"):
        window.parse(given)


def test_equal_ends_are_ambiguous():
    with pytest.raises(ValueError, match='write "00:00-24:00"'):
        window.parse("06:00-06:00")
