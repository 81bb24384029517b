"""Random values of each standard field are equal after a resume, however and wherever the job was started."""

import json
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django import forms
from django.db.models import QuerySet
from django.utils import timezone, translation

from maintenance import Batch, run_now, task
from maintenance.models import Control
from maintenance.testing import run_task
from tests.admin.pages import staff, url, words
from tests.site.shop.models import Item
from tests.support.shortcuts import command, make_items

pytestmark = pytest.mark.usefixtures("database")

PLACES = {"en-us": "America/New_York", "en-gb": "UTC", "de": "Europe/Berlin", "fr": "Europe/Paris", "ja": "Asia/Tokyo"}
CHOICES = [(each, each) for each in ("a", "b,c", "ü")]
NUMBERS = [(each, each) for each in range(3)]
FOLDER = str(Path(__file__).parent)


class Everything(forms.Form):
    prefix = "all"
    text = forms.CharField()
    hidden = forms.CharField(widget=forms.HiddenInput)
    email = forms.EmailField()
    slug = forms.SlugField()
    code = forms.RegexField(r"\d+")
    combo = forms.ComboField([forms.CharField(), forms.SlugField()])
    link = forms.URLField(assume_scheme="https")
    address = forms.GenericIPAddressField()
    path = forms.FilePathField(FOLDER)
    token = forms.UUIDField()
    count = forms.IntegerField(localize=True)
    rate = forms.FloatField(localize=True)
    price = forms.DecimalField(localize=True, decimal_places=3)
    day = forms.DateField(localize=True)
    selected_day = forms.DateField(required=False, widget=forms.SelectDateWidget)
    hour = forms.TimeField(localize=True)
    moment = forms.DateTimeField(localize=True)
    split = forms.SplitDateTimeField()
    length = forms.DurationField()
    flag = forms.BooleanField(required=False)
    maybe = forms.NullBooleanField()
    data = forms.JSONField()
    choice = forms.ChoiceField(choices=CHOICES)
    choices = forms.MultipleChoiceField(choices=CHOICES, widget=forms.CheckboxSelectMultiple)
    number = forms.TypedChoiceField(choices=NUMBERS, coerce=int)
    numbers = forms.TypedMultipleChoiceField(choices=NUMBERS, coerce=int)
    row = forms.ModelChoiceField(Item.objects.all())
    rows = forms.ModelMultipleChoiceField(Item.objects.order_by("pk"))


def random_values(dice):
    number, items = dice.randrange(10**6), list(Item.objects.order_by("pk"))
    day = date(2030, dice.randint(1, 12), dice.randint(1, 14))
    moment = timezone.make_aware(datetime.combine(day, time(dice.randint(4, 23), dice.randrange(60))))
    return {
        **{name: "".join(dice.choices("aß日&=,%/'<", k=5)) for name in ("text", "hidden")},
        **dict.fromkeys(("slug", "code", "combo"), str(number)),
        "email": f"user{number}@example.com",
        "link": f"https://example.com/{number}",
        "address": f"192.0.2.{number % 256}",
        "path": __file__,
        "token": uuid.UUID(int=dice.getrandbits(128)),
        "count": dice.choice([-1, 1]) * number,
        "rate": dice.randrange(1, 80, 2) / 8,
        "price": Decimal(number).scaleb(-3),
        "day": day,
        "selected_day": dice.choice([day, day, None]),
        "hour": moment.time(),
        "moment": moment,
        "split": moment.astimezone(UTC),
        "length": timedelta(seconds=dice.uniform(-(10**6), 10**6)),
        "flag": dice.choice([True, False]),
        "maybe": dice.choice([True, False, None]),
        "data": dice.choice([{"row": [number, None]}, [0.125, "x"], number]),
        "choice": dice.choice(CHOICES)[0],
        "choices": [each for each, _ in dice.sample(CHOICES, dice.randint(1, 3))],
        "number": dice.randrange(3),
        "numbers": dice.sample(range(3), dice.randint(1, 3)),
        "row": dice.choice(items),
        "rows": items[: dice.randint(1, 3)],
    }


def as_texts(values):
    """Return the values as someone would write them after --param."""
    split = timezone.localtime(values["split"])
    written = {name: value for name, value in values.items() if name != "split"}
    written |= {"split_0": split.date(), "split_1": split.time(), "data": json.dumps(values["data"])}
    written["length"] = Everything.base_fields["length"].prepare_value(values["length"])
    lists = {name: value if isinstance(value, list) else [value] for name, value in written.items()}
    return {name: ["" if each is None else str(getattr(each, "pk", each)) for each in lists[name]] for name in lists}


def through_admin(values):
    sent, day = as_texts(values), values["selected_day"]
    for name in ("count", "rate", "price", "day", "hour", "moment"):
        field = Everything.base_fields[name]
        sent[name] = field.widget.format_value(field.prepare_value(values[name]))
    sent |= {f"selected_day_{part}": getattr(day, part, "") for part in ("year", "month", "day")}
    del sent["selected_day"], sent["flag"]
    sent |= {"flag": "on"} if values["flag"] else {}
    data = {f"all-{name}": value for name, value in sent.items()}
    response = staff(is_superuser=True).post(url("taskstate_start", "job"), data)
    assert response.status_code == 302, words(response)
    run_task(Control.objects.get(parent="job").name)


def through_command(values):
    said = command(
        "run", "job", *(f"--param={name}={each}" for name, many in as_texts(values).items() for each in many)
    )
    assert said.code == 0, said.err


def through_run_now(values):
    run_now("job", params=values)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("language", PLACES)
@pytest.mark.parametrize("start", [through_admin, through_command, through_run_now])
def test_values_are_equal_after_a_resume(settings, start, language, seed):
    settings.USE_THOUSAND_SEPARATOR = True
    dice, seen = random.Random(f"{start.__name__} {language} {seed}"), []
    make_items(3)

    @task(name="job", form=Everything)
    class Job(Batch):
        max_items = 1

        def items(self):
            return Item.objects.all()

        def process(self, item):
            params = {
                name: list(each) if isinstance(each, QuerySet) else each for name, each in self.run.params.items()
            }
            seen.append((item.pk, params))

    with translation.override(language), timezone.override(PLACES[language]):
        start(values := random_values(dice))
    settings.LANGUAGE_CODE, settings.TIME_ZONE = dice.choice(list(PLACES.items()))
    run_now(Control.objects.get(parent="job").name)
    run_now("job", params=values)  # Equal values are the same job, so this run handles the third item.
    assert seen == [(1, values), (2, values), (3, values)]
