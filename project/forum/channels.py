"""An alert channel that is broken on purpose, so that the demo's admin has one to show."""

from collections.abc import Sequence
from typing import Any


def pager(alerts: Sequence[Any]) -> None:
    raise ConnectionError("the demo has no pager to send to")
