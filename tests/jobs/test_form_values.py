"""A form's job is validated once, and each of its runs gets equal values or does nothing."""

import enum
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
import time_machine
from django import forms
from django.contrib.postgres.forms import IntegerRangeField, SimpleArrayField
from django.db.backends.postgresql.psycopg_any import NumericRange
from django.db.models import Count, Q
from django.utils import timezone, translation

from maintenance import run_now, task
from maintenance.models import Control
from maintenance.store import subjects
from tests.admin.pages import staff, url, words
from tests.jobs.test_forms import jobs
from tests.site.shop.models import Item, Note, PairKey, Part, UuidKey
from tests.support.shortcuts import command, make_items, trigger

pytestmark = pytest.mark.usefixtures("database")

DAY = date(2030, 1, 2)
REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))


class Colour(enum.Enum):
    RED = 1


class Pair(NamedTuple):
    first: date
    last: date


@dataclass
class Price:
    amount: Decimal


class CommaSeparated(forms.TextInput):
    def value_from_datadict(self, data, files, name):
        return data.get(name, "").split(",")


class Thousands(forms.IntegerField):
    def to_python(self, value):
        return super().to_python(value.replace("k", "000"))


def form_with(**attributes):
    return type("Form", (forms.Form,), attributes)


def declare(form):
    """Return a list that gains the params of each run."""
    seen = []
    task(name="job", form=form)(lambda run: seen.append(run.params))
    return seen


def run_again():
    (name,) = jobs()
    return run_now(name)


def start_in_admin(data):
    response = staff(is_superuser=True).post(url("taskstate_start", "job"), {**data, "_confirmed": "yes"})
    assert response.status_code == 302, words(response)
    trigger("job")


def store_as_release_0_2(key, params, language="en-us"):
    subjects.put(subjects.job_id("job", key), json.dumps({"params": params, "language": language, "zone": "UTC"}))


@pytest.mark.parametrize("prefix", [None, "purge"])
def test_a_date_in_three_selects_arrives_from_everywhere(prefix):
    seen = declare(form_with(prefix=prefix, day=forms.DateField(required=False, widget=forms.SelectDateWidget)))
    parts = {"day_year": 2030, "day_month": 1, "day_day": 2}
    start_in_admin({f"{prefix}-{name}" if prefix else name: value for name, value in parts.items()})
    run_now("job", params={"day": DAY})
    run_now("job", params=parts)
    command("run", "job", "--param", "day=2030-01-02")
    assert (seen, jobs()) == ([{"day": DAY}] * 4, ["job/day=2030-01-02"])
    with pytest.raises(ValueError, match="day: Enter a valid date"):
        run_now("job", params={"day_year": 2030})


def test_the_form_is_validated_once():
    cleaned = []

    class Future(forms.Form):
        day = forms.DateField()

        def clean_day(self):
            cleaned.append(1)
            if self.cleaned_data["day"] <= timezone.localdate():
                raise forms.ValidationError("Choose a day in the future.")
            return self.cleaned_data["day"]

        def clean(self):
            return {**self.cleaned_data, "started": timezone.localdate()}

    seen = declare(Future)
    start_in_admin({"day": timezone.localdate() + timedelta(days=1)})
    with time_machine.travel(datetime.now(UTC) + timedelta(days=3)):
        assert run_again().status == "succeeded"
    assert seen[0] == seen[1] and cleaned == [1]


@pytest.mark.parametrize(
    "value",
    [
        *(Colour.RED, Pair(DAY, DAY), Price(Decimal("1.50")), Q(rank__in=[1, 2]) | ~Q(day=DAY), Item),
        *({1: {DAY}, "date": (b"\x00", None, float("inf"))}, {"date": ["2030-01-02"]}, "\x00\ud800", range(3)),
        *(REPEATED_HOUR, time(1, 2, tzinfo=UTC), timedelta(microseconds=-1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_clean_returns_reaches_every_run(value):
    seen = declare(form_with(clean=lambda self: {"value": value}))
    run_now("job")
    run_again()
    assert [(type(each["value"]), each["value"]) for each in seen] == [(type(value), value)] * 2


@pytest.mark.parametrize(
    ("make", "why"),
    [(object, "type object cannot be stored"), (Item, "not saved"), (Item.objects.values, "Return a list")],
)
def test_a_value_that_cannot_be_stored_starts_no_job(make, why):
    seen = declare(form_with(clean=lambda self: {"value": [make()]}))
    with pytest.raises(ValueError, match=f"value: .*{why}"):
        run_now("job")
    assert why in words(staff(is_superuser=True).post(url("taskstate_start", "job")))
    assert (seen, jobs()) == ([], [])


def test_different_values_that_are_spelt_alike_are_different_jobs():
    given = [[[1, 2], [3]], [[1], [2, 3]], [[1], [2, 3]], [[1, 2], [3]]]
    remaining = iter(given)
    seen = declare(form_with(clean=lambda self: {"groups": next(remaining)}))
    for _ in given:
        run_now("job")
    run_now("job/groups=1,2,3&~2")
    assert ([each["groups"] for each in seen], len(jobs())) == ([*given, given[1]], 2)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (forms.SplitDateTimeField(), REPEATED_HOUR),
        (forms.DateField(input_formats=["%d|%m|%Y"]), DAY),
        (forms.BooleanField(required=False, widget=forms.HiddenInput), False),
        (forms.MultipleChoiceField(choices=[("a", "a"), ("b", "b")], widget=CommaSeparated), ["a", "b"]),
        (forms.JSONField(required=False), []),
        (SimpleArrayField(forms.DateField()), [DAY, DAY]),
        (IntegerRangeField(), NumericRange(1, 5)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_python_value_arrives_whatever_the_widget(field, value):
    seen = declare(form_with(value=field))
    run_now("job", params={"value": value})
    assert seen == [{"value": value}]


@pytest.mark.parametrize(
    ("field", "value", "why"),
    [
        (forms.DateField(), REPEATED_HOUR, "was given a time as well"),
        (forms.ModelChoiceField(Item.objects.all()), Part(pk=1), "was given a shop.Part"),
        (forms.ModelChoiceField(Item.objects.all(), required=False), Item(), "Save it first"),
        (forms.IntegerField(disabled=True, initial=1), 2, "disabled"),
        (forms.DecimalField(localize=True), "1.500", "could also mean 1500"),
    ],
)
def test_a_python_value_that_would_arrive_as_another_is_refused(settings, field, value, why):
    settings.USE_THOUSAND_SEPARATOR = True
    make_items(1)
    declare(form_with(value=field))
    with translation.override("de"), pytest.raises(ValueError, match=why):
        run_now("job", params={"value": value})


@pytest.mark.parametrize("language", ["en-us", "en-gb", "de", "fi"])
@pytest.mark.parametrize(
    ("field", "text", "meaning"),
    [
        (forms.FloatField(localize=True), "0.125", 0.125),
        (forms.FloatField(localize=True), "1,500", None),
        (forms.IntegerField(localize=True), "1.000", None),
        (forms.DateField(), "01/02/2030", None),
        (forms.DateField(input_formats=["%Y-%d-%m"]), "2030-02-01", DAY),
        (forms.TimeField(), "14.30", None),
        (Thousands(), "2k", 2000),
    ],
)
def test_text_on_the_command_line_has_one_meaning_or_is_refused(settings, language, field, text, meaning):
    settings.USE_THOUSAND_SEPARATOR = True
    seen = declare(form_with(value=field))
    with translation.override(language):
        said = command("run", "job", "--param", f"value={text}")
    if meaning:
        assert seen == [{"value": meaning}]
    else:
        assert (said.code, seen) == (2, []) and "value: Enter a" in said.err


def test_a_model_form_with_a_field_made_in_init():
    class PartForm(forms.ModelForm):
        class Meta:
            model, fields = Part, ("item",)

        def __init__(self, **options):
            super().__init__(**options)
            if self.data.get("item"):
                self.fields["count"] = forms.IntegerField()

    item, seen = Item.objects.create(), declare(PartForm)
    run_now("job", params={"item": item, "count": 2})
    start_in_admin({"item": item.pk, "count": 2})
    assert (seen, Part.objects.count()) == ([{"item": item, "count": 2}] * 2, 0)


def test_rows_with_any_kind_of_key_are_fetched_again():
    rows = [UuidKey.objects.create(), PairKey.objects.create(shelf=1, code="a")]
    seen = declare(form_with(clean=lambda self: {"rows": rows, "pairs": PairKey.objects.all()}))
    run_now("job")
    PairKey.objects.create(shelf=2, code="later")
    run_again()
    assert (seen[1]["rows"], list(seen[1]["pairs"])) == (rows, rows[1:])


def test_a_chosen_row_is_fresh_and_need_not_match_the_field_any_more():
    make_items(1)
    seen = declare(form_with(item=forms.ModelChoiceField(Item.objects.filter(done=0).annotate(parts=Count("part")))))
    run_now("job", params={"item": 1})
    Item.objects.update(done=1)
    run_again()
    assert (seen[0]["item"].parts, seen[1]["item"].done) == (0, 1)


def test_chosen_rows_keep_their_soft_delete_and_the_job_stops_when_one_is_gone():
    notes = [Note.objects.create(), Note.objects.create()]
    task(name="job", form=form_with(notes=forms.ModelMultipleChoiceField(Note.objects.order_by("-pk"))))(
        lambda run: run.params["notes"].delete()[0]
    )
    assert run_now("job", params={"notes": notes}).processed == Note.plain.count() == 2
    Note.plain.filter(pk=notes[0].pk).delete()
    result = run_again()
    assert result.status == "failed" and f"shop.Note with the key {notes[0].pk} no longer exists" in result.error


class ReadFromReplica:
    def db_for_read(self, model, **hints):
        return "other" if model is Item else None

    def db_for_write(self, model, **hints):
        return "default"


def test_chosen_rows_come_from_the_primary(other_database, settings):
    Item.objects.using("other").create(pk=1, rank=30)
    Item.objects.bulk_create([Item(pk=1, rank=365), Item(pk=2, rank=7)])
    settings.DATABASE_ROUTERS = [ReadFromReplica()]
    one, many = forms.ModelChoiceField(Item.objects.all()), forms.ModelMultipleChoiceField(Item.objects.order_by("pk"))
    seen = declare(form_with(one=one, many=many, clean=lambda self: {**self.cleaned_data, "own": Item.objects.first()}))
    run_now("job", params={"one": 1, "many": [1, 2]})
    start_in_admin({"one": 1, "many": [1, 2]})
    assert [[row.rank for row in (each["one"], each["own"], *each["many"])] for each in seen] == [[365] * 3 + [7]] * 2
    Item.objects.filter(pk=1).delete()
    assert "no longer exists" in run_again().error


def test_a_row_from_a_database_that_the_field_names_is_fetched_there(other_database, settings):
    Item.objects.using("other").create(pk=1, rank=30)
    Item.objects.create(pk=1, rank=365)
    settings.DATABASE_ROUTERS = [ReadFromReplica()]
    seen = declare(form_with(item=forms.ModelChoiceField(Item.objects.using("other"))))
    run_now("job", params={"item": 1})
    assert seen[0]["item"].rank == 30


def test_a_new_required_field_stops_the_job_and_an_optional_one_does_not():
    seen = declare(form := form_with(days=forms.IntegerField()))
    run_now("job", params={"days": 1})
    form.base_fields["note"] = forms.CharField(required=False)
    run_again()
    form.base_fields["region"] = forms.CharField(initial="all")
    assert "region: The form has gained this required field" in run_again().error
    assert "would fail" in command("run", *jobs(), "--dry-run").out
    assert seen == [{"days": 1}] * 2


def test_a_job_of_release_0_2_is_converted_by_its_next_run():
    seen = declare(form := form_with(day=forms.DateField()))
    store_as_release_0_2("day=2030-01-02", {"day": ["02.01.2030"]}, "de")
    run_again()
    form.clean = lambda self: pytest.fail("It was validated again.")
    run_again()
    assert seen == [{"day": DAY}] * 2 and "params" in json.loads(Control.objects.get(parent="job").subject)


def test_a_job_of_release_0_2_that_may_have_lost_its_date_does_nothing():
    seen = declare(form_with(day=forms.DateField(required=False, widget=forms.SelectDateWidget)))
    store_as_release_0_2("default", {})
    assert "may have been lost" in run_again().error and seen == []
    run_now("job")
    assert seen == [{"day": None}]
