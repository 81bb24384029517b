"""Judges a soak by what the tasks wrote and the harness did. It reads none of the package's tables or code."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class Evidence:
    receipts: list  # (task, number), in the order written
    writes: list  # the visitors' committed changes, in order
    visited: dict  # {task: {key: row}}, of the tables that visitors write
    feed_size: int
    runs: list
    alerts: list
    faults: list
    requests: list
    calms: list  # (began, ended): each begins when its storm's last fault has ended
    readings: list  # (storm, gauges), taken in the calms

    def runs_of(self, task):
        return [run for run in self.runs if run.task == task]

    def numbers(self, task):
        return [number for name, number in self.receipts if name == task]


class Verdict(NamedTuple):
    figures: str
    violations: list[str]
