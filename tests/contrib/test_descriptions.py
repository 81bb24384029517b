"""A ready-made purge's description is its real rule."""

from datetime import date, timedelta

import pytest
from django.db.models import Count, Exists, F, OuterRef, Q
from django.db.models.functions import Length, Now

from maintenance import contrib
from maintenance.declare import registry
from tests.site.shop.models import Bill, Cart, Customer, GiftCart, Item, Line, Note


def description():
    return registry.get("trim").body.__doc__


@pytest.mark.parametrize(
    ("age", "shown"),
    [("60h", "60 hours"), ("1d", "1 day"), ("90m", "90 minutes"), ("2w", "14 days"), ("1000.5s", "1,000.5 seconds")],
)
def test_the_age_is_exact(age, shown):
    contrib.delete_older_than(Item, "created", age, name="trim")
    assert description() == f"Deletes rows of shop.Item whose created is more than {shown} ago."


@pytest.mark.parametrize(
    ("rows", "where", "words"),
    [
        (Cart, Q(open=False), "where open is false"),
        (GiftCart, ~Q(open=True), "where open is not true"),
        (Cart, Q(customer__guest=True) | Q(customer=None), "where customer.guest is true or customer is null"),
        (Item, Q(bad=True) & (Q(rank__gt=2) | Q(rank=0)), "where bad is true and (rank is more than 2 or rank is 0)"),
        (Item, ~Q(bad=True, rank__lte=2), "where not (bad is true and rank is at most 2)"),
        (Item, ~Q(day=date(2020, 1, 2)), "where day is not 2020-01-02"),
        (Item, Q(day__isnull=False, day__year=2020), "where day is not null and day.year is 2020"),
        (Item, Q(label__istartswith="{x}%s"), 'where label starts with "{x}%s" in any case'),
        (Item, Q(rank__in=range(12)), "where rank is one of [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 2 more]"),
        (Item, Q(rank__range=(1, 5), done=F("rank")), "where done is rank and rank is between 1 and 5"),
        (Item, Q(created__lt=Now() - timedelta(hours=60)), "where created is before (now - 60 hours)"),
        (Bill, Q(data__kind="test"), 'where data.kind is "test"'),
        (Bill.objects.exclude(status__in=["open"]), Q(cents=0), 'where status is none of ["open"] and cents is 0'),
        (Item.objects.annotate(n=Count("part")).filter(n=0), None, "where Count(part.id) is 0"),
        (Item.objects.alias(n=Length("label")).filter(n=0), None, "where label.length is 0"),
        (Item.objects.using("other"), None, "in the database 'other'"),
        (Note.objects, None, "that the manager 'objects' gives where trashed is false"),
        (
            Cart,
            Q(~Exists(Line.objects.filter(cart=OuterRef("pk")))),
            "where there is no shop.Line (where that Line's cart is id)",
        ),
        (
            Cart,
            Q(customer__in=Customer.objects.filter(guest=True)),
            "where customer is one of that Customer's id for each shop.Customer (where that Customer's guest is true)",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_condition_is_given_in_words(rows, where, words):
    contrib.keep_newest(rows, "pk", 5, where=where, name="trim")
    assert description().endswith(f"by pk. It only counts and deletes rows {words}.")


def test_the_groups_and_the_files(settings):
    contrib.keep_newest(Cart, "touched", 1000, per=["customer", "open"], delete_files="yes", name="trim")
    rule = "Deletes all but the 1,000 newest rows of shop.Cart for each customer and open, by touched."
    assert description() == f"{rule} The files of deleted rows and of their dependants are removed too."
    settings.MAINTENANCE = {"TASKS": {"trim": {"delete_files": False, "call_delete": True}}}
    assert description() == f"{rule} It calls each row's own delete()."
