"""Tasks that take parameters."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone, translation

from maintenance import run_now, task
from maintenance.models import Control
from tests.site.shop.models import Item
from tests.support.shortcuts import ending, later, make_items, trigger

pytestmark = pytest.mark.usefixtures("database")

CHOICES = [(each, each) for each in ("a", "b", "a,b")]


def declare(field):
    """Returns a list that gains the value which each run is given."""
    seen = []
    task(name="job", form=type("Form", (forms.Form,), {"value": field}))(lambda run: seen.append(run.params["value"]))
    return seen


def run(value):
    return run_now("job", params={"value": value})


def jobs():
    return list(Control.objects.filter(parent="job").values_list("name", flat=True))


@pytest.mark.parametrize("field", [forms.FileField(), forms.ImageField(required=False)])
def test_a_file_field_is_refused_at_start_up(field):
    with pytest.raises(ImproperlyConfigured, match="has the file field 'value'"):
        declare(field)


@pytest.mark.parametrize(
    ("field", "equal", "other"),
    [
        (forms.DecimalField(), [Decimal("1.5"), "1.50", " 1.5 ", 1.5], "15"),
        (forms.DateField(), [date(2030, 1, 2), "2030-01-02", "01/02/2030"], "2030-02-01"),
        (forms.DurationField(), [timedelta(hours=1), "3600", "1:00:00"], "60"),
        (forms.BooleanField(required=False), [False, "false", "0", "no", "Off", 0, "", None], "yes"),
        (forms.BooleanField(required=False), [True, "true", "1", "YES", "on"], "no"),
        (forms.NullBooleanField(), [False, "no", "0"], None),
        (forms.JSONField(), [[1, {"a": 1, "b": 2}], '[1, {"b": 2, "a": 1}]'], ["1", {"a": 1, "b": 2}]),
        (forms.CharField(required=False), ["", None, " "], "default"),
        (
            forms.DateTimeField(),
            [datetime(2030, 1, 2, 3, tzinfo=UTC), "2030-01-02 03:00", "2030-01-02T12:00+09:00"],
            "2030-01-02T03:00+09:00",
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_equal_values_are_one_job_and_others_are_another(field, equal, other):
    seen = declare(field)
    for value in equal:
        run(value)
    assert (seen, len(jobs())) == ([equal[0]] * len(equal), 1)
    run(other)
    assert len(jobs()) == 2 and seen[-1] != equal[0]


def test_the_order_of_choices_makes_no_other_job():
    declare(forms.MultipleChoiceField(choices=CHOICES))
    for value in (["a", "b"], ("b", "a"), "a,b"):
        run(value)
    assert sorted(jobs()) == ["job/value=a%2Cb", "job/value=a,b"]


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        (forms.BooleanField(required=False), "nope", "value: Write true or false"),
        (forms.IntegerField(), [1, 2], "value: It takes one value, and was given 2"),
        (forms.DateField(), "31.31.2030", "value: Enter a valid date"),
        (forms.CharField(), "x" * 200_000, "past the limit"),
    ],
    ids=["flag", "two", "date", "long"],
)
def test_a_wrong_value_is_named_and_stores_no_job(field, value, error):
    declare(field)
    with pytest.raises(ValueError, match=error):
        run(value)
    assert jobs() == []


@pytest.mark.parametrize("column", ["pk", "label"])
def test_a_row_is_chosen_by_instance_or_key(column):
    Item.objects.create(pk=1, label="2")
    item = Item.objects.create(pk=2, label="tea")
    seen = declare(forms.ModelChoiceField(Item.objects.all(), to_field_name=None if column == "pk" else column))
    run(item)
    run(str(getattr(item, column)))
    assert (seen, jobs()) == ([item, item], ["job/value=2"])


def test_several_rows_are_chosen_in_any_order():
    make_items(3)
    seen = declare(forms.ModelMultipleChoiceField(Item.objects.all()))
    for value in (Item.objects.filter(pk__lt=3), ["2", 1]):
        run(value)
    assert ([{each.pk for each in rows} for rows in seen], jobs()) == ([{1, 2}] * 2, ["job/value=1,2"])


def test_a_job_whose_chosen_row_is_gone_fails_and_says_so():
    make_items(1)
    declare(forms.ModelChoiceField(Item.objects.all()))
    run(1)
    Item.objects.all().delete()
    result = run_now("job/value=1")
    assert result.status == "failed" and "no longer valid" in result.error


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Etc/GMT-9", timezone.get_fixed_timezone(540)], ids=str)
def test_a_later_run_reads_a_time_in_the_language_and_zone_that_it_was_typed_in(zone):
    seen = []

    class Since(forms.Form):
        value = forms.DateTimeField()

    @task(name="job", form=Since)
    def job(run):
        seen.append(run.params["value"])

    with timezone.override(zone), translation.override("en-gb"):
        run("01/02/2030 09:00")
    run_now(jobs()[0])
    assert seen == [datetime(2030, 2, 1, tzinfo=UTC)] * 2


def test_it_never_runs_unasked():
    seen = declare(forms.IntegerField())
    run(1)
    later(86400)
    assert (ending(trigger("job")), seen) == ("skipped/not_due", [1])


def test_a_field_of_several_widgets_names_its_parts():
    declare(forms.SplitDateTimeField())
    with pytest.raises(ValueError, match="Give it in parts, as value_0 and value_1"):
        run("2026-01-02 10:00")
