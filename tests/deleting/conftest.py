from contextlib import closing

import pytest

from maintenance.batch.deleting import collecting
from maintenance.rules.result import Reason
from maintenance.run.endings import RunStopped
from maintenance.run.pace import Pace
from maintenance.testing import run_task
from tests.deleting.forum import Forums
from tests.deleting.schemas import Schema


@pytest.fixture
def schema(database):
    with closing(Schema()) as made:
        yield made


@pytest.fixture
def short_transactions(monkeypatch):
    """Five loaded rows fill a transaction, so that a few dozen make a large tree."""
    monkeypatch.setattr(collecting, "SHORT_TRANSACTION", 5.0)


@pytest.fixture
def between_transactions(monkeypatch):
    """Gives a function that sets what happens before each transaction of run_task(). True stops the run there."""

    def arrange(happen):
        def between(self, *, one_writer):
            if happen() is True:
                raise RunStopped(Reason.SHUTDOWN)

        monkeypatch.setattr(Pace, "between_transactions", between)

    return arrange


@pytest.fixture
def forums(schema, short_transactions):
    """A test may add models before it calls `forums.schema.create()`."""
    return Forums(schema)


@pytest.fixture
def stop_when(between_transactions):
    """Gives a function that forces a run of "job", and stops it as soon as a condition holds."""

    def run(condition):
        between_transactions(lambda: bool(condition()))
        result = run_task("job")
        between_transactions(lambda: None)
        assert result.status == "partial", result
        return result

    return run
