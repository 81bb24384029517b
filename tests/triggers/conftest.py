import threading

import pytest
from django.db.backends.signals import connection_created


@pytest.fixture
def connects():
    """Each database connection that a background thread opens."""
    opened = []

    def note(**kwargs):
        if threading.current_thread().name.startswith("maintenance"):
            opened.append(1)

    connection_created.connect(note)
    yield opened
    connection_created.disconnect(note)
