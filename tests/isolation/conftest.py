import pytest

from tests.support.isolated import alive, kill


@pytest.fixture(autouse=True)
def nothing_outlives_the_test(site):
    """An isolated run has a session of its own, so stopping the site's processes does not stop it."""
    yield
    for entry in site.journal.read("began"):
        if entry["value"] and alive(entry["value"]["supervisor"]):
            kill(entry["value"]["supervisor"])
