import uuid

from django.db import models


class Row(models.Model):
    label = models.CharField(max_length=50, default="")
    value = models.IntegerField(default=0)


class UuidRow(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    label = models.CharField(max_length=50, default="")
    value = models.IntegerField(default=0)


class Article(models.Model):
    """What the page shows."""

    title = models.CharField(max_length=50)


class Bookmark(models.Model):
    """The hand-written loop's cursor."""

    position = models.BigIntegerField(default=0)
