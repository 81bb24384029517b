"""The app that the manual's examples are written for. Tests copy it into a fresh site."""

from django.db import models
from django.utils.timezone import now


class Product(models.Model):
    name = models.CharField(max_length=50)
    stock = models.IntegerField(default=0)
    review_count = models.IntegerField(default=0)
    indexed = models.BooleanField(default=False)

    def reindex(self):
        self.indexed = True
        self.save(update_fields=["indexed"])


class Review(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="reviews")
    spam = models.BooleanField(default=False)


class Cart(models.Model):
    open = models.BooleanField(default=True)
    touched = models.DateTimeField(default=now)
