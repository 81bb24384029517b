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


class Tenant(models.Model):
    pass


class Forum(models.Model):
    closed = models.BooleanField()


class Topic(models.Model):
    forum = models.ForeignKey(Forum, on_delete=models.CASCADE)


class Comment(models.Model):
    topic = models.ForeignKey(Topic, on_delete=models.CASCADE)
    text = models.TextField()


class Basket(models.Model):
    """Each has one line, and each line has one note."""


class Line(models.Model):
    basket = models.ForeignKey(Basket, on_delete=models.CASCADE)


class Note(models.Model):
    line = models.ForeignKey(Line, on_delete=models.CASCADE)


class Upload(models.Model):
    """As on most sites, the file's name has no index."""

    file = models.FileField(upload_to="uploads/")


class Page(models.Model):
    pass


class Revision(models.Model):
    page = models.ForeignKey(Page, on_delete=models.CASCADE)
    created = models.DateTimeField()


class Visit(models.Model):
    created = models.DateTimeField(auto_now_add=True)
