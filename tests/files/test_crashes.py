"""Killing the process at any point removes no file that a row refers to, and forgets none."""

import os
import signal
from itertools import count

import pytest
from django.core.files.storage import FileSystemStorage
from django.db.backends.base.base import BaseDatabaseWrapper

from maintenance import run_now
from maintenance.models import FileRemoval
from tests.files.media import approve, purge, sweep
from tests.site.shop.models import Upload
from tests.support.clock import later
from tests.support.shortcuts import watch


def run_until_killed(step):
    """Only commits and removals outlast a crash, so the process dies just before or just after one of them."""
    steps = count()

    def die_if_due():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(original):
        def call(*arguments):
            die_if_due()
            original(*arguments)
            die_if_due()

        return call

    BaseDatabaseWrapper.commit = watched(BaseDatabaseWrapper.commit)
    FileSystemStorage.delete = watched(FileSystemStorage.delete)
    return str(run_now("job").status)


@pytest.mark.parametrize(
    ("database", "alias"),
    [("sqlite", "default"), ("sqlite", "other"), ("postgresql", "other"), ("mariadb", "default")],
    indirect=["database"],
)
def test_a_purge(media, site, alias):
    rows = Upload.objects.using(alias)
    purge(rows.exclude(file="stays").all, page_size=2)
    media.upload("stays", using=alias)
    for step in count():
        media.upload("a", "b", "c", using=alias)
        survived = site.fork(lambda step=step: run_until_killed(step)).result()
        used = set(rows.values_list("file", flat=True))
        assert used <= set(media.names())
        # The watchdog alone removes the files whose rows have gone, and none of the others.
        later(3600)
        watch()
        assert used == set(media.names())
        run_now("job")
        assert media.names() == ["stays"]
        later(86400)
        watch()
        assert not FileRemoval.objects.exists()
        if survived:
            break
    assert (survived, step > 10) == ("succeeded", True)


def test_a_sweep(media, site):
    media.upload("uploads/b")
    media.add("uploads/a")
    sweep()
    approve()
    run_now("job")
    for step in count():
        media.add("uploads/a", "uploads/c", "uploads/d")
        survived = site.fork(lambda step=step: run_until_killed(step)).result()
        later(3600)
        run_now("job")
        assert media.names() == ["uploads/b"]
        if survived:
            break
    assert (survived, step > 8) == ("succeeded", True)
