"""Judges a soak by what the tasks wrote and the harness did. It reads none of the package's tables or code."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.soak import terms


@dataclass(frozen=True, kw_only=True)
class Evidence:
    stack: object
    receipts: list  # (task, number), in the order written
    writes: list  # the visitors' committed changes, in order
    visited: dict  # {task: {key: row}}, of the tables that visitors write
    jobs: list  # what the faults planted
    job_counts: dict  # how many of them each task says that it did
    posted: dict  # when the webhook took each planted alert
    refused: set  # those that it refuses for good
    now: float
    feed_size: int
    runs: list
    alerts: list
    faults: list
    requests: list
    calms: list  # (began, ended): each begins when its storm's last fault has ended
    calm_since: float | None  # when the calm or the final drain that is going on began
    readings: list  # (storm, gauges), taken in the calms

    def runs_of(self, task):
        return [run for run in self.runs if run.task == task]

    def calm_seconds(self, first, last):
        calms = [*self.calms, (self.calm_since, self.now)] if self.calm_since else self.calms
        return sum(max(0.0, min(last, ended) - max(first, began)) for began, ended in calms)

    def locked_by_hangs(self, first, last):
        """A planted hang has written, so it holds SQLite's one write lock. That counts until its timeout, no longer."""
        hangs = [at for run in self.runs for at in run.hung_at] if self.stack.lone else []
        return sum(max(0.0, min(last, at + terms.TIMEOUT) - max(first, at)) for at in hangs)

    def numbers(self, task):
        return [number for name, number in self.receipts if name == task]


class Verdict(NamedTuple):
    figures: str
    violations: list[str]
