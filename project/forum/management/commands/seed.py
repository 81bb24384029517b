import json
import os
from datetime import timedelta
from random import Random
from typing import Any

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management.base import BaseCommand
from django.db import transaction
from django.utils import timezone

from project.forum.maintenance_tasks import INBOX
from project.forum.models import Member, Poll, Post, ReplyNotice, Topic, Vote

TITLES = ["Sourdough starters", "Winter cycling", "Fountain pens", "Balcony tomatoes", "Old radios"]


class Command(BaseCommand):
    help = "Fills an empty forum with generated members, posts, attachments, polls and incoming messages."

    @transaction.atomic
    def handle(self, *args: Any, **options: Any) -> None:
        if not Topic.objects.exists():
            self._add_posts()
        if not Poll.objects.exists():
            self._add_polls()
            self._add_attachments()

    def _add_polls(self) -> None:
        members, now = list(Member.objects.all()[:20]), timezone.now()
        for week in range(100):
            poll = Poll.objects.create(question=f"Poll of the week, {100 - week}", closed=now - timedelta(weeks=week))
            Vote.objects.bulk_create(Vote(poll=poll, member=member) for member in members)

    def _add_attachments(self) -> None:
        for spam in (False, True):
            for post in Post.objects.filter(spam=spam).order_by("-pk")[:20]:
                post.attachments.create(file=ContentFile(post.body, name=f"post-{post.pk}.txt"))
        last_week = (timezone.now() - timedelta(weeks=1)).timestamp()
        for number in range(1, 4):
            name = default_storage.save(f"attachments/forgotten-{number}.txt", ContentFile("No post has this file."))
            os.utime(default_storage.path(name), (last_week, last_week))

    def _add_posts(self) -> None:
        random, now = Random(0), timezone.now()
        topics = [Topic.objects.create(title=title) for title in TITLES]
        members = [Member.objects.create(name=f"member-{number}") for number in range(1, 201)]
        Post.objects.bulk_create(
            Post(
                topic=random.choice(topics),
                author=random.choice(members),
                body=f" Generated post {number}. ",  # for the backfill to trim
                created=now - timedelta(days=random.uniform(0, 30)),
                spam=random.random() < 0.05,
            )
            for number in range(5000)
        )
        ReplyNotice.objects.bulk_create(
            ReplyNotice(member=members[0], post=post) for post in Post.objects.filter(spam=False)[:5]
        )
        messages = [
            {
                "id": number,
                "from": random.choice(members).name,
                "topic": random.choice(TITLES),
                "body": f"Message {number}.",
            }
            for number in range(1, 41)
        ]
        messages[12]["topic"] = "A topic that does not exist"  # the bad one
        INBOX.write_text("".join(f"{json.dumps(message)}\n" for message in messages))
