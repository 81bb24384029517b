import json
from datetime import timedelta
from random import Random
from typing import Any

from django.core.management.base import BaseCommand
from django.db import transaction
from django.utils import timezone

from project.forum.maintenance_tasks import INBOX
from project.forum.models import Member, Post, ReplyNotice, Topic

TITLES = ["Sourdough starters", "Winter cycling", "Fountain pens", "Balcony tomatoes", "Old radios"]


class Command(BaseCommand):
    help = "Fills an empty forum with generated members, posts and incoming messages."

    @transaction.atomic
    def handle(self, *args: Any, **options: Any) -> None:
        if Topic.objects.exists():
            return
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
