"""A row for each example to work on, and one for it to leave alone."""

from datetime import timedelta

from django.contrib.sessions.models import Session
from django.utils.timezone import now

from .models import Cart, Product, Review


def fill():
    tea, _ = Product.objects.bulk_create([Product(name=" tea "), Product(name="rice", stock=2000)])
    Review.objects.bulk_create([Review(product=tea), Review(product=tea, spam=True)])
    Cart.objects.bulk_create(
        Cart(open=is_open, touched=now() - timedelta(days=days)) for is_open, days in ((1, 0), (1, 100), (0, 100))
    )
    Session.objects.bulk_create(Session(str(days), "", now() + timedelta(days=days)) for days in (-1, 1))
