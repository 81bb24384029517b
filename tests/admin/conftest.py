import pytest

from maintenance import Batch, run_now, task
from maintenance.testing import run_task
from tests.admin.pages import NAME, staff
from tests.conftest import skip_or_fail
from tests.site.shop.models import Item
from tests.support import servers, tables
from tests.support.shortcuts import make_items


@pytest.fixture
def boss(database):
    return staff(is_superuser=True)


@pytest.fixture
def chromium():
    try:
        return servers.program("chromium")
    except servers.Missing as missing:
        skip_or_fail(missing)


@pytest.fixture
def troubled(database):
    """A batch with one quarantined item, a finished pass of 10, an open pass and an alert."""

    @task(name=NAME, probability=0.03, at_least_every=3600)
    class Mend(Batch):
        """Mends each item."""

        max_attempts = 1

        def items(self):
            return Item.objects.all()

        def process(self, item):
            if item.bad:
                raise ValueError(f"item {item.pk} is broken")

    make_items(10, bad=[7])
    run_now(NAME)
    run_task(NAME, interrupt_after=4)
    tables.add_alert(NAME, "quarantined", "An item waits.")
