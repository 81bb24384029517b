from django.db import models


class Row(models.Model):
    """What a batch passes over, again and again."""

    task = models.CharField(max_length=20)
    number = models.IntegerField()


class Receipt(models.Model):
    """One piece of work. Nothing here is unique, so the database hides no double write."""

    task = models.CharField(max_length=20, db_index=True)
    number = models.IntegerField()
