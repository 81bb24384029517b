"""The words in which people see the documented values. JSON, metrics and stored rows keep the values themselves."""

from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from maintenance.rules.result import Reason, Status

# A value that is in several of these groups means the same in each, so one table serves them all.
_LABELS = {
    # The health of a task or job. Its problems are also kinds of alert.
    "stuck": _("Stuck"),
    "failing": _("Failing"),
    "needs_approval": _("Needs approval"),
    "overdue": _("Overdue"),
    "no_output": _("Too little output"),
    "quarantined": _("Items quarantined"),
    "behind": _("Falling behind"),
    "stale_code": _("Running old code"),
    "disabled": _("Disabled"),
    "paused": _("Paused"),
    "new": _("Never run"),
    "done": _("Done"),
    "ok": _("OK"),
    # What is shown in place of a health that would mislead.
    "last_run_failed": _("Last run failed"),
    "items_failed": _("Some items failed"),
    "not_responding": _("Not responding"),
    "first_run": _("First run"),
    "removed": _("Removed from the code"),
    "left": _("No longer listed"),
    # The status of a run.
    "succeeded": _("Succeeded"),
    "idle": _("Nothing to do"),
    "skipped": _("Skipped"),
    "partial": _("Not finished"),
    "failed": _("Failed"),
    # What started a run.
    "request": _("Site traffic"),
    "schedule": _("Queue worker"),
    "command": _("Command line"),
    "manual": _("Manual request"),
    # The other kinds of alert, and the problems of the whole site.
    "redis_down": _("Redis down"),
    "cluster_down": _("Workers down"),
    "channel_failing": _("Alert channel failing"),
    "database_read_only": _("Database read-only"),
    "misconfigured": _("Wrong setting"),
    "copy": _("Copy of production"),
    "files_not_removed": _("Files not removed"),
    "unverified": _("New code unproven"),
    "recovered": _("Recovered"),
    "changed": _("Changed"),
    "notice": _("Notice"),
    # What has become of an alert.
    "waiting": _("Waiting"),
    "undelivered": _("Not delivered"),
    "sent": _("Delivered"),
    "logged": _("Only logged"),
    "unsent": _("Not sent"),
    "refused": _("Refused"),
    "dismissed": _("Dismissed"),
    # The state of a service.
    "up": _("Up"),
    "busy": _("Busy"),
    "down": _("Down"),
    "off": _("Off"),
    "unconfigured": _("Not configured"),
    "unseen": _("Not seen yet"),
    # The state of a failed item. "quarantined" above is the health of its task.
    "retrying": _("To be retried"),
    "item_quarantined": _("Quarantined"),
}

# Each is written to follow a status, as in "Failed (too many items failed)".
_REASONS = {
    Reason.FINISHED: _("ran to its end"),
    Reason.DRAINED: _("reached the last item"),
    Reason.NOTHING_TO_DO: _("found no work"),
    Reason.CONDITION: _("its condition for running was not met"),
    Reason.BUDGET: _("used the time allowed for one run"),
    Reason.MAX_ITEMS: _("handled the most items allowed in one run"),
    Reason.STOPPED: _("its own code chose to continue later"),
    Reason.PAUSED: _("paused"),
    Reason.SHUTDOWN: _("its process was told to stop"),
    Reason.WINDOW: _("outside its allowed hours"),
    Reason.THROTTLED: _("held back to limit load"),
    Reason.CANCELLED: _("cancelled by a person"),
    Reason.ALL_LEASED: _("other workers have the remaining items"),
    Reason.POSTPONED: _("some rows were in use, and are left for later"),
    Reason.EXCEPTION: _("raised an error"),
    Reason.TOO_MANY_ERRORS: _("too many items failed"),
    Reason.RETRY_LATER: _("something that it needs is unavailable"),
    Reason.EXPECTATION: _("its result was not what is expected"),
    Reason.TIMEOUT: _("ran past its time limit"),
    Reason.LOCK_LOST: _("lost its lock"),
    Reason.ABANDONED: _("its process died or froze"),
    Reason.LOCKED: _("another run holds the lock"),
    Reason.NOT_DUE: _("not due yet"),
    Reason.DISABLED: _("disabled"),
    Reason.COPY: _("this site is a copy of production"),
    Reason.NEEDS_APPROVAL: _("needs approval"),
}
_ADD_NOTHING = (Reason.FINISHED, Reason.DRAINED, Reason.NOTHING_TO_DO, Reason.EXCEPTION)


def of(value: str) -> str:
    """The label of any documented value except a run's reason. An unknown value is its own label."""
    return str(_LABELS.get(value, value))


def reason(value: str) -> str:
    """Why a run ended, as a phrase in lower case."""
    return str(_REASONS[Reason(value)]) if value in _REASONS else value


def ending(status: str, why: str, items_failed: int = 0) -> str:
    """How a run ended. The reason is left out where it would only repeat the status."""
    said = of(status)
    if why == Reason.CONDITION:
        said = of(Status.SKIPPED)
    if items_failed and status == Status.SUCCEEDED:
        message = ngettext("Finished, but %(n)s item failed", "Finished, but %(n)s items failed", items_failed)
        return message % {"n": f"{items_failed:,}"}
    details = [reason(why)] if why and why not in _ADD_NOTHING else []
    if items_failed:
        details.append(ngettext("%(n)s item failed", "%(n)s items failed", items_failed) % {"n": f"{items_failed:,}"})
    return f"{said} ({'; '.join(details)})" if details else said


def alert_title(task: str, kind: str) -> str:
    return f"{task}: {of(kind)}" if task else of(kind)
