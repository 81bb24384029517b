"""A row for each example to work on, and one for it to leave alone."""

from datetime import timedelta

from django.contrib.sessions.models import Session
from django.utils.timezone import now

from .models import Cart, Invoice, Mail, Product, Review, Tenant


def fill():
    tea, _ = Product.objects.bulk_create([Product(name=" tea "), Product(name="rice", stock=2000)])
    Review.objects.bulk_create([Review(product=tea), Review(product=tea, spam=True)])
    Cart.objects.bulk_create(
        Cart(open=is_open, touched=now() - timedelta(days=days)) for is_open, days in ((1, 0), (1, 100), (0, 100))
    )
    Mail.objects.bulk_create([Mail(to="later@example.com"), Mail(to="urgent@example.com", priority=9)])
    Invoice.objects.create(tenant=Tenant.objects.create(), cents=250)
    Session.objects.bulk_create(Session(str(days), "", now() + timedelta(days=days)) for days in (-1, 1))
