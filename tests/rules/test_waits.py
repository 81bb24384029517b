from random import Random

import pytest

from maintenance.rules import waits
from maintenance.rules.options import Task
from maintenance.rules.simulate import Forecast, forecast


def test_the_default_cooldown_is_nine_durations_within_bounds():
    assert [waits.cooldown(None, duration) for duration in (0.001, 2, 1000)] == [1, 18, 300]
    assert waits.cooldown(0, 1000) == 0


def test_back_off_doubles_to_an_hour_and_never_gives_up():
    assert [waits.back_off(failures, 0) for failures in (1, 2, 3, 9, 10, 10**6)] == [10, 20, 40, 2560, 3600, 3600]
    assert (waits.back_off(1, 1), waits.back_off(99, 1)) == (12, 2880)


def test_a_retry_waits_four_times_longer_each_time_up_to_a_day():
    assert [waits.retry_delay(60, tries) for tries in (1, 2, 3, 7, 10**6)] == [60, 240, 960, 86400, 86400]


def test_the_forecast_matches_the_arithmetic():
    seen = forecast(Task(name="job", probability=0.01), 1, 2, 0, Random(0))
    assert seen.runs_per_day == pytest.approx(86400 / (2 + 18 + 100), rel=0.05)
    assert seen.usual_gap == pytest.approx(20 + 69.3, rel=0.06)
    assert seen.p99_gap == pytest.approx(20 + 460.5, rel=0.12)
    assert forecast(Task(name="job", probability=1), 1e6, 2, 0, Random(0)).share_running == pytest.approx(0.1, rel=0.01)
    assert forecast(Task(name="job", cron="@daily"), 0, 2, 0, Random(0)).runs_per_day == 1
    assert forecast(Task(name="job", cron="@yearly"), 0, 2, 1.8e9, Random(0)).usual_gap == 365 * 86400
    assert forecast(Task(name="job", probability=0.5), 0, 2, 0, Random(0)) == Forecast()
