from pathlib import PurePosixPath

from django.db import models
from django.utils import timezone


class Member(models.Model):
    name = models.CharField(max_length=50, unique=True)
    post_count = models.PositiveIntegerField(default=0)  # too costly to recount on each post

    def __str__(self) -> str:
        return self.name


class Topic(models.Model):
    title = models.CharField(max_length=200)

    def __str__(self) -> str:
        return self.title


class Post(models.Model):
    topic = models.ForeignKey(Topic, on_delete=models.CASCADE, related_name="posts")
    author = models.ForeignKey(Member, on_delete=models.CASCADE, related_name="posts")
    body = models.TextField(max_length=2000)
    created = models.DateTimeField(default=timezone.now, db_index=True)
    spam = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.body[:50]


class ReplyNotice(models.Model):
    """A member is to be told of a reply."""

    member = models.ForeignKey(Member, on_delete=models.CASCADE)
    post = models.ForeignKey(Post, on_delete=models.CASCADE)
    sent = models.BooleanField(default=False, db_index=True)

    def __str__(self) -> str:
        return f"Notice {self.pk}"


class Attachment(models.Model):
    post = models.ForeignKey(Post, on_delete=models.CASCADE, related_name="attachments")
    file = models.FileField(upload_to="attachments/")

    def __str__(self) -> str:
        return PurePosixPath(self.file.name or "").name


class Poll(models.Model):
    question = models.CharField(max_length=200)
    closed = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.question


class Vote(models.Model):
    poll = models.ForeignKey(Poll, on_delete=models.CASCADE, related_name="votes")
    member = models.ForeignKey(Member, on_delete=models.CASCADE)

    def __str__(self) -> str:
        return f"Vote {self.pk}"
