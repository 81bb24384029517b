import uuid

from django.db import models
from django.utils import timezone


class Item(models.Model):
    label = models.CharField(max_length=50, default="")
    rank = models.IntegerField(default=0, db_index=True)
    done = models.IntegerField(default=0)
    bad = models.BooleanField(default=False)
    created = models.DateTimeField(default=timezone.now)
    day = models.DateField(null=True)


class Part(models.Model):
    item = models.ForeignKey(Item, on_delete=models.CASCADE)


class Special(Item):
    """Its primary key is a link to the parent table."""


class TextKey(models.Model):
    id = models.CharField(primary_key=True, max_length=40)


class UuidKey(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


class TimeKey(models.Model):
    id = models.DateTimeField(primary_key=True)


class DecimalKey(models.Model):
    id = models.DecimalField(primary_key=True, max_digits=12, decimal_places=6)


class FloatKey(models.Model):
    id = models.FloatField(primary_key=True)


class DurationKey(models.Model):
    id = models.DurationField(primary_key=True)


class BinaryKey(models.Model):
    id = models.BinaryField(primary_key=True)

    class Meta:
        required_db_features = ["supports_index_on_text_field"]


class LinkKey(models.Model):
    id = models.OneToOneField(TimeKey, primary_key=True, on_delete=models.CASCADE)


class PairKey(models.Model):
    pk = models.CompositePrimaryKey("shelf", "code")
    shelf = models.IntegerField()
    code = models.CharField(max_length=10)


class Customer(models.Model):
    guest = models.BooleanField(default=True)


class Cart(models.Model):
    customer = models.ForeignKey(Customer, null=True, on_delete=models.CASCADE)
    touched = models.DateTimeField(default=timezone.now)
    open = models.BooleanField(default=True)


class GiftCart(Cart):
    """Its `touched` is in the parent table."""


class Line(models.Model):
    # Checked at the commit, except on MariaDB.
    cart = models.ForeignKey(Cart, on_delete=models.CASCADE)
    amount = models.IntegerField(default=1)


class Token(models.Model):
    """Nothing refers to it, so Django deletes it with one statement."""

    customer = models.ForeignKey(Customer, null=True, on_delete=models.CASCADE)
    touched = models.DateTimeField(default=timezone.now)


class SoftDeleting(models.QuerySet):
    def delete(self):
        count = self.update(trashed=True)
        return count, {self.model._meta.label: count}


class NotTrashed(models.Manager.from_queryset(SoftDeleting)):
    def get_queryset(self):
        return super().get_queryset().filter(trashed=False)


class Note(models.Model):
    created = models.DateTimeField(default=timezone.now)
    trashed = models.BooleanField(default=False)

    objects = NotTrashed()
    with_trash = SoftDeleting.as_manager()
    plain = models.Manager()


class Bill(models.Model):
    status = models.CharField(max_length=10, default="open")
    label = models.CharField(max_length=10, default="")
    note = models.CharField(max_length=20, default="")
    charge = models.CharField(max_length=20, default="")
    cents = models.IntegerField(default=0)
    rate = models.DecimalField(max_digits=6, decimal_places=2, default=0)
    data = models.JSONField(default=dict)
    updated = models.DateTimeField(auto_now=True)

    def save(self, **options):
        self.label = self.status.upper()
        super().save(**options)


class BillTotal(models.Model):
    """A view, which the test that needs it creates."""

    status = models.CharField(primary_key=True, max_length=10)
    cents = models.IntegerField()

    class Meta:
        managed = False


class Album(models.Model):
    created = models.DateTimeField(default=timezone.now)


class Upload(models.Model):
    album = models.ForeignKey(Album, null=True, on_delete=models.CASCADE)
    file = models.FileField(max_length=200)


class Scan(Upload):
    """It has one file in its own table, and one in its parent's."""

    page = models.FileField(null=True)


class Portrait(models.Model):
    """Nothing refers to it, so Django deletes it without loading it. Its managers hide the trashed rows."""

    album = models.ForeignKey(Album, null=True, on_delete=models.CASCADE)
    picture = models.FileField(default="uploads/nobody.png", db_default="uploads/anybody.png")
    trashed = models.BooleanField(default=False)

    objects = NotTrashed()
    plain = models.Manager()

    class Meta:
        base_manager_name = "objects"


if hasattr(models, "DB_CASCADE"):

    class Binder(models.Model):
        pass

    class Sheet(models.Model):
        binder = models.ForeignKey(Binder, on_delete=models.DB_CASCADE)
        file = models.FileField()
