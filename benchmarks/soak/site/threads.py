"""What visitors do to threads, whose trees are too large for the purge to delete in one transaction.

Each function is given the visitor's due threads, and returns what the `Write` of each changed thread should hold.
"""

from django.db import connection
from django.db.models import F

from benchmarks.soak import terms
from benchmarks.soak.site.models import Post, Reaction, Thread


def start(visitor):
    thread = Thread.objects.create(task=terms.TREES, visitor=visitor)
    Post.objects.bulk_create(Post(thread=thread) for _ in range(terms.POSTS))
    with connection.cursor() as cursor:  # One statement, so that the request does not keep the purge waiting.
        turns = " UNION ALL ".join(["SELECT 1"] * terms.REACTIONS)
        posts = f"SELECT id FROM soak_post, ({turns}) turns WHERE thread_id = %s"
        cursor.execute(f"INSERT INTO soak_reaction (post_id) {posts}", [thread.pk])
    return {thread.pk: None}


def reply(due):
    if not (thread := due.first()):
        return {}
    Post.objects.create(thread=thread)
    return {thread.pk: size(thread)}


def react(due):
    """Reacts to the post that the purge is likely to delete next."""
    if not (post := _first_post(due)):
        return {}
    Reaction.objects.create(post=post)
    return {post.thread_id: size(post.thread_id)}


def edit(due):
    post = _first_post(due)
    return (
        {post.thread_id: post.pk} if post and Post.objects.filter(pk=post.pk).update(updates=F("updates") + 1) else {}
    )


def size(thread):
    return Post.objects.filter(thread=thread).count() + Reaction.objects.filter(post__thread=thread).count()


def _first_post(due):
    return Post.objects.filter(thread=thread).order_by("pk").first() if (thread := due.first()) else None


CHANGES = {"reply": reply, "react": react, "edit": edit}
