from django.db import models

from benchmarks.soak import terms


class Row(models.Model):
    """What a batch passes over, again and again. A task that does jobs counts them in its one row."""

    task = models.CharField(max_length=20)
    number = models.IntegerField()
    rank = models.IntegerField(db_default=0, db_index=True)  # A backfill's ordering, which visitors change.
    filled = models.BooleanField(db_default=False)  # by a backfill


class Receipt(models.Model):
    """One piece of work. Nothing here is unique, so the database hides no double write."""

    task = models.CharField(max_length=40, db_index=True)
    number = models.IntegerField()


class Job(models.Model):
    """Work that a fault plants. Times are on the journal's clock."""

    task = models.CharField(max_length=20)
    kind = models.CharField(max_length=20)  # good, hung or bad
    planted = models.FloatField()
    done = models.IntegerField(db_default=0)
    done_at = models.FloatField(null=True)


class Visited(models.Model):
    """A row that one visitor and one task both write. No two visitors share a row, so only a task can block one."""

    task = models.CharField(max_length=20)
    visitor = models.CharField(max_length=20)
    due = models.BooleanField(default=True, db_index=True)  # whether the task's items() hold it
    updates = models.IntegerField(default=0)  # by the visitor

    class Meta:
        abstract = True

    @property
    def changes(self):
        """How many of the visitor's changes this instance holds."""
        return self.updates


class Account(Visited):
    audits = models.IntegerField(default=0)  # by the batch
    balance = models.BigIntegerField(default=0)  # both add to it

    @property
    def changes(self):
        return self.updates + self.balance // terms.DEPOSIT


class Token(Visited):
    """Nothing refers to it and no signal listens, so Django deletes it without loading it."""


class Cart(Visited):
    pass


class Line(models.Model):
    cart = models.ForeignKey(Cart, on_delete=models.CASCADE)
    updates = models.IntegerField(default=0)


class Thread(Visited):
    pass


class Post(models.Model):
    thread = models.ForeignKey(Thread, on_delete=models.CASCADE)
    updates = models.IntegerField(default=0)


class Reaction(models.Model):
    post = models.ForeignKey(Post, on_delete=models.CASCADE)


class Write(models.Model):
    """What a visitor did to one row. It commits with that change, so it tells the outcome when the answer is lost."""

    request = models.CharField(max_length=100)
    task = models.CharField(max_length=20)
    action = models.CharField(max_length=20)
    row = models.BigIntegerField()
    # The audits of a withdrawn account, the changes to a deleted row, the size of a thread, or an edited post's key.
    seen = models.IntegerField(null=True)
