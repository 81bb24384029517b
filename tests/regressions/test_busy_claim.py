"""A claim that SQLite is too busy to write must not be blamed on another run alone."""

import sqlite3
from contextlib import closing

from django.db import connection

from maintenance import task
from tests.support.shortcuts import command


def test_the_command_names_a_busy_database(database):
    calls = []
    task(name="job")(lambda: calls.append(1))
    command("run", "job")
    with closing(sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        answer = command("run", "job")
    assert "Skipped (another run holds the lock)" in answer.err and "database was too busy" in answer.err
    assert calls == [1]
