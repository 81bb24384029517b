"""A forum with topics and comments, as the tests of large trees need it."""

from django.db import models, transaction

from maintenance.models import Alert, KeyValue
from tests.deleting.schemas import key


class Forums:
    def __init__(self, schema):
        self.schema = schema
        self.Forum = schema.model(
            "Forum", closed=models.BooleanField(default=True), views=models.IntegerField(default=0)
        )
        self.Topic = schema.model("Topic", forum=key(self.Forum, null=False))
        self.Comment = schema.model("Comment", topic=key(self.Topic, null=False), old=models.BooleanField(default=True))

    def closed(self):
        return self.Forum.objects.filter(closed=True)

    @transaction.atomic
    def plant(self, forum=1, *, topics=6, comments=20, closed=True):
        """The topics of forum 1 have the keys 101, 102 and so on."""
        self.Forum.objects.create(pk=forum, closed=closed)
        keys = range(100 * forum + 1, 100 * forum + topics + 1)
        self.Topic.objects.bulk_create(self.Topic(pk=each, forum_id=forum) for each in keys)
        self.Comment.objects.bulk_create(self.Comment(topic_id=each) for each in keys for _ in range(comments))

    def sizes(self):
        return tuple(model.objects.count() for model in (self.Forum, self.Topic, self.Comment))


def notices():
    return list(Alert.objects.filter(kind="notice").order_by("pk").values_list("text", flat=True))


def partly_deleted():
    return KeyValue.objects.filter(kind="partly_deleted").count()
