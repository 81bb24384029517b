"""A task's options, as the rules see them. Durations are seconds."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from maintenance.rules.expect import Expect

WATCHDOG = "maintenance.watchdog"


@dataclass(frozen=True, kw_only=True)
class Options:
    name: str
    probability: float = 0.0
    paths: tuple[re.Pattern[str], ...] | None = None
    cooldown: float | None = None
    at_least_every: float | None = None
    cron: str | None = None
    timezone: str = "UTC"
    heavy: bool = False
    cluster: str = ""
    when: Callable[..., object] | None = None
    budget: float = 2.0
    lease: float = 30.0
    timeout: float | None = 3600.0
    lock: bool = True
    atomic: bool = False
    expect: Expect | None = None
    alert_after: int = 3

    is_batch: bool = False
    code: str = ""  # a hash of the task's module as it was loaded
    release: str = ""

    @property
    def version(self) -> str:
        return f"{self.code} {self.release}"

    def rolls_on(self, path: str) -> bool:
        return self.paths is None or any(pattern.search(path) for pattern in self.paths)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A batch's attributes, parsed."""

    page_size: int
    resume: bool
    max_items: int | None
    max_consecutive_errors: int | None
    max_attempts: int | None
    retry_delay: float
    quarantine_after: float | None
