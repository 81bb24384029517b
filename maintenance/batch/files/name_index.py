"""A set of names that can be looked up by other texts, and that takes little memory however large it grows."""

import sqlite3
from collections.abc import Iterable, Iterator

_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -4000;
    CREATE TABLE names (id INTEGER PRIMARY KEY, name BLOB);
    CREATE TABLE keys (hash INTEGER, id INTEGER, PRIMARY KEY (hash, id)) WITHOUT ROWID;
"""


class NameIndex:
    """It lives in a private SQLite database, which spills from memory into a temporary file beyond about 4 MB.

    Only a key's hash is stored, so a look-up may, very rarely, return a name that has another key.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, name: str) -> int:
        """Return the name's id."""
        self._size += 1
        stored = name.encode(errors="surrogatepass")  # A name on a disk need not be valid Unicode.
        return self._database.execute("INSERT INTO names (name) VALUES (?)", [stored]).lastrowid or 0

    def add_key(self, key: str, name_id: int) -> None:
        self._database.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", [hash(key), name_id])

    def remove(self, name_id: int) -> None:
        self._size -= self._database.execute("DELETE FROM names WHERE id = ?", [name_id]).rowcount

    def remove_key(self, key: str) -> None:
        self._database.execute("DELETE FROM keys WHERE hash = ?", [hash(key)])

    def with_key(self, key: str) -> list[tuple[int, str]]:
        query = "SELECT id, name FROM keys JOIN names USING (id) WHERE hash = ?"
        return list(_decoded(self._database.execute(query, [hash(key)])))

    def in_order(self) -> Iterator[tuple[int, str]]:
        """UTF-8 bytes sort as Python sorts the strings."""
        return _decoded(self._database.execute("SELECT id, name FROM names ORDER BY name"))

    def close(self) -> None:
        self._database.close()


def _decoded(rows: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, str]]:
    return ((name_id, name.decode(errors="surrogatepass")) for name_id, name in rows)
