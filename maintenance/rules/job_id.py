"""Identifies a task, one of its jobs, or one of the workers that share its pass."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    TASK = "task"
    JOB = "job"  # one subject of for_each, or one set of values for a form
    WORKER = "worker"


class JobId(NamedTuple):
    task: str
    key: str = ""
    kind: Kind = Kind.TASK

    @classmethod
    def of_job(cls, task: str, key: str) -> "JobId":
        return cls(task, key, Kind.JOB)

    @classmethod
    def of_worker(cls, task: str, number: int) -> "JobId":
        return cls(task, f"#{number}", Kind.WORKER)

    @classmethod
    def parse(cls, name: str) -> "JobId":
        """Read "<task>" or "<task>/<key>", as a person types it. A task's own name never has a slash."""
        task, slash, key = name.partition("/")
        return cls.of_job(task, key) if slash else cls(task)

    @property
    def name(self) -> str:
        return self.task if self.kind is Kind.TASK else f"{self.task}/{self.key}"

    @property
    def is_job(self) -> bool:
        return self.kind is Kind.JOB
