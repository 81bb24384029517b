import pytest

from tests.conftest import point, sqlite
from tests.files.media import Media
from tests.watch.conftest import copier  # noqa: F401


@pytest.fixture
def media(other_database, settings, tmp_path):
    settings.MEDIA_ROOT = str(tmp_path / "media")
    return Media(tmp_path / "media")


@pytest.fixture
def unreadable(media, databases, tmp_path):
    """The second database cannot be opened."""
    point("other", sqlite(tmp_path / "missing" / "other.sqlite3"))
    yield
    databases.use("sqlite", "other")
