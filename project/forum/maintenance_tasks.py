"""Everything that keeps the forum in order."""

import csv
import json
import shutil
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.db.models import Count, QuerySet
from django.utils import timezone

from maintenance import Batch, Expect, Feed, Purge, RetryLater, RunContext, task
from maintenance.contrib import clear_sessions, delete_older_than, delete_orphan_files
from project.forum.models import Member, Post, ReplyNotice, Topic
from project.forum.text import member_name, spreadsheet_text

INBOX = settings.DATA_DIR / "inbox.jsonl"
NOTICES = settings.DATA_DIR / "notices"

clear_sessions()
# Most polls are older than this, so the first pass waits until someone approves it in the admin.
delete_older_than("forum.Poll", "closed", "90d", probability=0.05)
# Deleting a post in the admin leaves its attachments' files behind.
delete_orphan_files("attachments/", older_than="1d", probability=0.05, cooldown=30)


@task(probability=0.03, at_least_every=timedelta(hours=1))
class RecountPosts(Batch):
    """Recounts each member's posts."""

    def items(self) -> QuerySet[Member]:
        return Member.objects.select_for_update()  # no post or edit comes between the count and its write

    def process_page(self, members: Sequence[Member]) -> None:
        posts = Post.objects.filter(author__in=members, spam=False)
        counts = dict(posts.values_list("author").annotate(Count("pk")))
        for member in members:
            member.post_count = counts.get(member.pk, 0)
        Member.objects.bulk_update(members, ["post_count"])


@task(probability=0.02)
class PurgeSpam(Purge):
    """Deletes posts that have been marked as spam for a week, and the files that are attached to them."""

    delete_files = True

    def items(self) -> QuerySet[Post]:
        return Post.objects.filter(spam=True, created__lt=timezone.now() - timedelta(days=7))


@task(probability=0.05, at_least_every=timedelta(minutes=10))
class ImportMessages(Feed):
    """Collecting, which must not lose: turns the mailing list's messages into posts."""

    max_attempts = 2
    retry_delay = 10

    def fetch(self, after: int | None) -> list[dict[str, Any]]:
        messages = map(json.loads, INBOX.read_bytes().splitlines()) if INBOX.exists() else ()
        return [message for message in messages if message["id"] > (after or 0)][:20]

    def key(self, message: dict[str, Any]) -> Any:
        return message["id"]

    def process(self, message: dict[str, Any]) -> None:
        author, _ = Member.objects.get_or_create(name=member_name(message["from"]))
        Post.objects.create(topic=Topic.objects.get(title=message["topic"]), author=author, body=message["body"])


@task(probability=0.02, at_least_every=timedelta(minutes=5), cooldown=30)
def check_disk(run: RunContext) -> None:
    """Checking, which must not be noisy: speaks only when the disk fills up or clears."""
    usage = shutil.disk_usage(settings.DATA_DIR)
    run.observe("disk", "nearly full" if usage.free < usage.total / 20 else "fine")


def notices_wait() -> bool:
    return ReplyNotice.objects.filter(sent=False).exists()


@task(probability=0.1, when=notices_wait, atomic=False)
class SendNotices(Batch):
    """Delivering, which must not repeat: a folder stands in for a paid service with idempotency keys."""

    def items(self) -> QuerySet[ReplyNotice]:
        return ReplyNotice.objects.filter(sent=False).select_related("member", "post")

    def process(self, notice: ReplyNotice) -> None:
        try:
            NOTICES.mkdir(exist_ok=True)
            # The same key on every attempt, so a repeat after a crash makes no second notice.
            (NOTICES / f"notice-{notice.pk}.txt").write_text(
                f"To {notice.member}: {notice.post.body}\n", encoding="utf-8"
            )
        except OSError as error:
            raise RetryLater(f"The notice folder cannot be written: {error}") from error
        self.run.report(paid_calls=1)
        ReplyNotice.objects.filter(pk=notice.pk).update(sent=True)  # its post may have been deleted meanwhile


@task(probability=0.02, heavy=True, cooldown=120, expect=Expect(at_least=1))
def export_posts(run: RunContext) -> int:
    """Writes every post to a CSV file, on a django-q2 worker."""
    written = 0
    with run.output(settings.DATA_DIR / "posts.csv") as file:
        file.write("\N{BYTE ORDER MARK}")  # without it, Excel does not read the file as UTF-8
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for pk, name, body in Post.objects.filter(spam=False).values_list("pk", "author__name", "body").iterator():
            run.check_in()
            writer.writerow([pk, spreadsheet_text(name), spreadsheet_text(body)])
            written += 1
    return written


@task(cron="*/5 * * * *", timezone="Europe/Madrid")
def write_leaderboard(run: RunContext) -> int:
    """Every five minutes by the calendar, publishes the ten most active members."""
    names = list(Member.objects.order_by("-post_count", "name").values_list("name", flat=True)[:10])
    with run.output(settings.DATA_DIR / "leaderboard.json") as file:
        json.dump({"slot": str(run.scheduled_for), "members": names}, file)
    return len(names)


@task(at_least_every=20, for_each=lambda: Topic.objects.all())
def write_topic_digest(run: RunContext) -> int:
    """One job for each topic, as a site with tenants has one for each: publishes the topic's latest posts."""
    posts = list(run.subject.posts.filter(spam=False).order_by("-pk").values_list("body", flat=True)[:10])
    with run.output(settings.DATA_DIR / f"topic-{run.subject.pk}.json") as file:
        json.dump({"topic": run.subject.title, "posts": posts}, file)
    return len(posts)


@task(once=True, cooldown=4)
class TrimOldPosts(Batch):
    """A backfill: old posts were saved with spaces around them, which the form now removes."""

    max_items = 500  # a little at a time, so that its progress can be watched

    def items(self) -> QuerySet[Post]:
        return Post.objects.select_for_update()

    def process_page(self, posts: Sequence[Post]) -> None:
        for post in posts:
            post.body = post.body.strip()
        Post.objects.bulk_update(posts, ["body"])


class MoveForm(forms.Form):
    author = forms.ModelChoiceField(Member.objects.all())
    topic = forms.ModelChoiceField(Topic.objects.all(), help_text="Where the member's posts go.")


@task(form=MoveForm)
class MovePosts(Batch):
    """Started by a person, from its form in the admin: moves a member's posts to one topic."""

    def items(self) -> QuerySet[Post]:
        return Post.objects.filter(author=self.run.params["author"]).exclude(topic=self.run.params["topic"])

    def process(self, post: Post) -> None:
        Post.objects.filter(pk=post.pk).update(topic=self.run.params["topic"])


@task()
def report_topics() -> int:
    """Counts the topics when asked. It was once forum.count_topics, whose record the admin can carry over."""
    return Topic.objects.count()


@task(once=True, heavy=True, workers=2, atomic=False)
class ScreenPosts(Batch):
    """Two workers share one pass. A pause stands in for a slow spam service."""

    def items(self) -> QuerySet[Post]:
        return Post.objects.filter(spam=False)

    def process(self, post: Post) -> None:
        time.sleep(0.1)
        self.run.report(screened=1)
