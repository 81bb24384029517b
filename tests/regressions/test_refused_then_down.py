"""An alert that a channel keeps refusing must not lengthen the wait after a short outage of that channel."""

import pytest

from tests.support import tables
from tests.support.servers import HOST
from tests.support.shortcuts import live_through
from tests.watch.conftest import serving

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def receiver():
    with serving(HOST) as server:
        yield server


@pytest.mark.parametrize("earlier", [400, 503], ids=["refusals", "an outage that has ended"])
def test_a_short_outage_backs_off_from_the_start(receiver, settings, earlier):
    def refuse_poison(body):
        return 400 if b"poison" in body else 200

    settings.MAINTENANCE = {"WEBHOOK_URL": receiver.url, "ALERT_CHANNELS": []}
    tables.add_alert("job", "notice", "poison")
    receiver.judge = refuse_poison if earlier == 400 else lambda body: earlier
    live_through(7200, 600)
    receiver.judge = refuse_poison
    live_through(4200, 600)

    receiver.judge = lambda body: 503
    tables.add_alert("job", "notice", "news")
    live_through(60)
    assert "news" not in receiver.texts
    receiver.judge = refuse_poison
    live_through(120)
    assert "news" in receiver.texts
