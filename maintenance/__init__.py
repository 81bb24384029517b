"""Random cron for Django: a site that maintains itself as it is used."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from maintenance.declare.batch import Batch, Feed, Purge
from maintenance.declare.decorator import task
from maintenance.declare.registry import UnknownTask
from maintenance.rules.expect import Expect
from maintenance.rules.result import Reason, Result, RetryLater, Status, StopBatch

if TYPE_CHECKING:
    from maintenance.run.context import RunContext

__all__ = [
    "Batch",
    "Expect",
    "Feed",
    "Purge",
    "Reason",
    "Result",
    "RetryLater",
    "RunContext",
    "Status",
    "StopBatch",
    "UnknownTask",
    "nudge",
    "run_now",
    "task",
]

# What follows needs the models, which cannot be imported while Django is still listing its apps.


def run_now(name: str, *, params: Mapping[str, Any] | None = None) -> Result:
    """Force a run and wait for it. It ignores dice, rest, pause and `when`, but never the lock."""
    from maintenance import operations

    return operations.run_now(name, params)


def nudge(name: str, *, using: str | None = None) -> None:
    """Make the task due once the current transaction on the database `using` commits."""
    from maintenance import operations

    operations.nudge(name, using)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "RunContext":
            raise AttributeError(f"module 'maintenance' has no attribute {name!r}")
        from maintenance.run.context import RunContext

        return RunContext
