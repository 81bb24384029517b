from django.db import models
from django.db.models.functions import Now


class Event(models.Model):
    """What a task or a channel really did. A batch writes it in its item's transaction."""

    source = models.CharField(max_length=100)
    value = models.TextField()  # ASCII JSON, since a JSONField cannot hold NUL on PostgreSQL


class Numbered(models.Model):
    number = models.IntegerField()

    class Meta:
        abstract = True


class Row(Numbered):
    rank = models.IntegerField()
    text = models.CharField(max_length=50)
    moment = models.DateTimeField()
    day = models.DateField()
    amount = models.DecimalField(max_digits=12, decimal_places=4)
    ratio = models.FloatField()
    length = models.DurationField()
    blob = models.BinaryField()
    maybe = models.IntegerField(null=True)
    parent = models.ForeignKey("self", models.CASCADE, null=True)


class TextKey(Numbered):
    id = models.CharField(primary_key=True, max_length=50)


class UuidKey(Numbered):
    id = models.UUIDField(primary_key=True)


class MomentKey(Numbered):
    id = models.DateTimeField(primary_key=True)


class DecimalKey(Numbered):
    id = models.DecimalField(primary_key=True, max_digits=12, decimal_places=4)


class CompositeKey(Numbered):
    pk = models.CompositePrimaryKey("shelf", "label")
    shelf = models.IntegerField()
    label = models.CharField(max_length=50)


class Stamped(Numbered):
    created = models.DateTimeField(db_default=Now())


class StampedTogether(Numbered):
    created = models.DateTimeField(db_default=Now())


class Junk(Numbered):
    pass
