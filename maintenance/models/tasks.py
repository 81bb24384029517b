"""Each task, job and worker has one row in each of these two tables. rules/state.py explains their fields."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class TaskState(models.Model):
    """Only the run that holds the task writes this row while it lasts, unless someone ends that run."""

    name = models.CharField(primary_key=True, max_length=150)
    task = models.CharField(max_length=150)
    key = models.CharField(max_length=150, default="")
    kind = models.CharField(max_length=10, default="task")
    first_seen = models.FloatField()

    # The claim
    revision = models.BigIntegerField(default=0)
    fence = models.BigIntegerField(default=0)
    lease_until = models.FloatField(null=True)
    owner = models.TextField(default="")
    hung = models.BooleanField(default=False)

    # A batch's pass
    progress = models.TextField(default="")
    split = models.TextField(null=True)
    backlog = models.TextField(null=True)
    idle_seconds = models.FloatField(default=0)
    brake = models.TextField(null=True)

    # The schedule
    slot = models.FloatField(null=True)
    slots_served_until = models.FloatField(null=True)
    served_at = models.FloatField(null=True)
    nudges_served = models.BigIntegerField(default=0)
    force_served = models.FloatField(default=0)
    cooldown_until = models.FloatField(default=0)
    backoff_until = models.FloatField(default=0)
    finished_at = models.FloatField(null=True)
    throttled_since = models.FloatField(null=True)
    throttle_reason = models.TextField(null=True)
    put_off_for = models.FloatField(default=0)
    put_off_by = models.CharField(max_length=10, default="")

    # Past runs
    last_complete_pass_at = models.FloatField(null=True)
    period_since = models.FloatField(null=True)
    died_in_work_from = models.FloatField(null=True)
    last_run = models.FloatField(null=True)
    last_duration = models.FloatField(default=0)
    last_success = models.FloatField(null=True)
    last_status = models.CharField(max_length=20, default="")
    last_reason = models.CharField(max_length=20, default="")
    last_error = models.TextField(default="")
    last_items_failed = models.BigIntegerField(default=0)
    consecutive_failures = models.BigIntegerField(default=0)
    failure_is_final = models.BooleanField(default=False)
    overruns = models.BigIntegerField(default=0)
    runs = models.BigIntegerField(default=0)
    failures = models.BigIntegerField(default=0)
    processed = models.BigIntegerField(default=0)
    items_failed = models.BigIntegerField(default=0)
    tallies = models.TextField(default="")

    # A job's stored health, and what tells whether it still holds. See store/verdicts.py.
    health = models.CharField(max_length=20, default="new")
    problems = models.CharField(max_length=100, default="")
    setback = models.CharField(max_length=20, default="")
    pass_open = models.BooleanField(default=False)
    items_quarantined = models.BigIntegerField(default=0)
    judge_at = models.FloatField(null=True)
    judged_options = models.CharField(max_length=16, default="")
    judged_revision = models.BigIntegerField(default=0)

    class Meta:
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
        default_permissions = ("view",)
        permissions = (
            ("run_task", "Can run task"),
            ("pause_task", "Can pause and resume task"),
            ("unlock_task", "Can unlock task"),
            ("rewind_task", "Can rewind task"),
            ("approve_task", "Can approve a large pass"),
        )
        indexes = (models.Index(fields=("kind", "task"), name="maintenance_state_kind"),)

    def __str__(self) -> str:
        return self.name


class Control(models.Model):
    """What others write while a run is under way.

    It is a row of its own because, at REPEATABLE READ, any write to the state row would fail the
    run's open transaction, and because a visitor's nudge must not wait for that row.
    """

    name = models.CharField(primary_key=True, max_length=150)
    revision = models.BigIntegerField(default=0)  # Each write that can change a job's health raises it.
    paused = models.BooleanField(default=False)  # A job is also paused while its task is.
    pause_changed_at = models.FloatField(default=0)
    nudges = models.BigIntegerField(default=0)
    nudged_at = models.FloatField(default=0)
    forced_at = models.FloatField(default=0)
    forced_by = models.CharField(max_length=255, default="")
    forced_past_throttle = models.BooleanField(default=False)
    queued_until = models.FloatField(default=0)
    process_wanted_at = models.FloatField(null=True)
    missed_slots = models.IntegerField(default=0)
    beat_fence = models.BigIntegerField(default=0)
    beat_until = models.FloatField(default=0)
    beat_hung = models.BooleanField(default=False)
    approval = models.TextField(null=True)

    # For a job
    parent = models.CharField(max_length=150, null=True)
    subject = models.TextField(null=True)
    round_slot = models.FloatField(null=True)
    left_at = models.FloatField(null=True)
    ready_at = models.FloatField(null=True)
    last_turn = models.FloatField(null=True)
    alerted_failure = models.BigIntegerField(default=0)  # The number of the last failed run that raised an alert.

    # For a task with jobs
    expired_totals = models.TextField(null=True)  # The totals of the jobs that have expired.
    round_total = models.TextField(null=True)  # See rules/round_total.py.

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=("parent", "ready_at"), name="maintenance_control_ready"),)
