"""A purge with delete_files removes the files of the rows that it has really deleted."""

import os

import pytest
from django.core.files.storage import FileSystemStorage
from django.db.models.signals import post_delete

from maintenance import run_now, task
from maintenance.contrib import delete_older_than
from maintenance.models import Alert, FileRemoval, Run
from maintenance.testing import run_task
from tests.files.media import before_each_delete, purge
from tests.site.shop import models
from tests.site.shop.models import Album, Portrait, Scan, Upload
from tests.support import internals
from tests.support.clock import later
from tests.support.copying import STAGING
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, ending, live_through, statements, watch

in_both_databases = pytest.mark.parametrize("alias", ["default", "other"])


@pytest.fixture
def broken(monkeypatch):
    """The names that the storage fails to delete."""
    names = set()

    def fail(name):
        if name in names:
            raise ConnectionError("The storage is down.")

    before_each_delete(monkeypatch, fail)
    return names


@on_all_databases
def test_the_files_of_rows_and_dependants_go_and_others_stay(media):
    album = Album.objects.create()
    media.upload("a.txt", album=album)
    media.add("parent.txt", "child.txt", "fast.png", "unrelated.txt")
    Scan.objects.create(album=album, file="parent.txt", page="child.txt")
    Scan.objects.create(album=album, file="", page=None)
    Portrait.objects.create(album=album, picture="fast.png")
    later(2 * 86400)
    media.upload("new.txt", album=Album.objects.create(created="2100-01-01T00:00Z"))
    delete_older_than(Album, "created", "1d", delete_files=True, name="job")
    assert ending(run_now("job")) == "succeeded/drained"
    assert media.names() == ["new.txt", "unrelated.txt"]
    assert (Run.objects.get().counters, FileRemoval.objects.count()) == ({"files_removed": 4}, 0)


def test_files_stay_unless_the_purge_asks(media):
    media.upload("a.txt")
    purge(delete_files=False)
    assert (run_now("job").processed, media.names()) == (1, ["a.txt"])


@pytest.mark.parametrize(
    ("rows", "left"),
    [
        (Portrait.plain.all, ["child", "parent"]),
        (lambda: Scan.objects.only("pk"), ["one", "two"]),
        (lambda: Upload.objects.defer("file"), ["one", "two"]),
    ],
    ids=["one statement", "child model", "parent model"],
)
def test_files_that_django_does_not_load_go_too(media, rows, left):
    media.add("one", "two", "parent", "child")
    Portrait.objects.bulk_create([Portrait(picture="one"), Portrait(picture="two")])
    Scan.objects.create(file="parent", page="child")
    purge(rows)
    run_task("job")
    assert media.names() == left


@pytest.mark.skipif(not hasattr(models, "Binder"), reason="DB_CASCADE is new in Django 6.1")
def test_files_of_rows_that_the_database_cascades_to_go_too(media):
    media.add("a", "b")
    for name in "ab":
        models.Sheet.objects.create(binder=models.Binder.objects.create(), file=name)
    purge(models.Binder.objects.all)
    run_task("job")
    assert media.names() == []


def test_a_handler_of_the_sites_own_loses_only_the_files_of_what_it_deletes(media):
    media.upload("goes", "spared")
    purge(process_page=lambda self, rows: [row.delete() for row in rows if row.file.name == "goes"])
    run_task("job")
    assert media.names() == ["spared"]


@in_both_databases
def test_a_rollback_removes_nothing(media, alias):
    def veto(instance, **kwargs):
        assert instance.file.name != "vetoed"

    media.upload("goes", "vetoed", using=alias)
    purge(Upload.objects.using(alias).all)
    post_delete.connect(veto, Upload)
    try:
        result = run_now("job")
    finally:
        post_delete.disconnect(veto, Upload)
    assert (result.processed, result.items_failed, media.names()) == (1, 1, ["vetoed"])
    assert not FileRemoval.objects.exists()


@on_all_databases
@pytest.mark.slow
def test_a_shared_file_goes_with_its_last_row_and_a_default_never_does(media):
    media.upload("shared", "uploads/nobody.png", "uploads/anybody.png", "Case")
    media.add("case")
    Portrait.plain.bulk_create([Portrait(picture="shared", trashed=True), Portrait(picture="case")])
    chosen = [Upload.objects.all()]
    purge(lambda: chosen[0].all())
    run_now("job")
    assert media.names() == ["case", "shared", "uploads/anybody.png", "uploads/nobody.png"]
    chosen[0] = Portrait.plain.all()
    run_now("job")
    assert (media.names(), FileRemoval.objects.count()) == (["uploads/anybody.png", "uploads/nobody.png"], 0)


@pytest.mark.slow
def test_a_reference_in_a_lagging_replica_delays_the_removal_and_a_lasting_one_prevents_it(media):
    media.upload("lagging", "lasting")
    media.upload("lagging", "lasting", using="other")
    purge()
    run_now("job")
    assert media.names() == ["lagging", "lasting"]
    Upload.objects.using("other").filter(file="lagging").delete()
    for wait in (120, 86400):
        later(wait)
        watch()
    assert (media.names(), FileRemoval.objects.count()) == (["lasting"], 0)


def test_each_file_is_removed_from_its_own_fields_storage(media, monkeypatch):
    monkeypatch.setattr(Portrait.picture.field, "storage", FileSystemStorage(media.root / "portraits"))
    media.upload("same")
    media.add("portraits/same")
    Portrait.objects.create(picture="same")
    purge(Portrait.plain.all)
    run_now("job")
    assert media.names() == ["same"]


def test_doubtful_names_are_kept_with_a_notice_and_a_link_goes_without_its_target(media, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("")
    (media.root / "linked").symlink_to(outside)
    (media.root / "link").symlink_to(outside / "secret")
    (media.root / "folder").mkdir()
    for name in ("../outside/secret", str(outside / "secret"), "linked/secret", "link", "folder", "gone", "x" * 300):
        Upload.objects.create(file=name)
    purge()
    assert run_now("job").processed == 7
    assert (os.listdir(outside), sorted(os.listdir(media.root))) == (["secret"], ["folder", "linked"])
    told = " ".join(Alert.objects.values_list("text", flat=True))
    assert all(why in told for why in ("inside the storage", "symbolic link", "it is a folder"))
    assert Run.objects.get().counters == {"files_removed": 1, "files_kept": 4}


@pytest.mark.slow
def test_a_storage_that_is_down_delays_the_removal_and_alerts_once(media, broken):
    media.upload("bad", "good")
    broken.add("bad")
    purge()
    run_now("job")
    assert (Upload.objects.count(), media.names()) == (0, ["bad"])
    assert "The storage is down." in Run.objects.get().output
    live_through(1500, 300)
    assert alerts() == [("", "files_not_removed")]
    assert command("check").code != 0
    broken.clear()
    live_through(1200, 600)
    assert (media.names(), alerts()[1:], command("check").code) == ([], [("", "recovered")], 0)


def test_a_disk_that_is_not_mounted_loses_no_name(media, tmp_path):
    media.upload("uploads/a")
    purge()
    media.root.rename(tmp_path / "away")
    run_now("job")
    media.root.mkdir()
    run_now("job")
    (tmp_path / "away").replace(media.root)
    run_now("job")
    assert media.names() == []


def test_a_database_that_cannot_be_read_keeps_the_files_until_it_can(media, databases, unreadable):
    media.upload("a")
    purge()
    run_now("job")
    assert media.names() == ["a"] and "'other' cannot be read" in Run.objects.get().output
    databases.use("sqlite", "other")
    run_now("job")
    assert media.names() == []


def test_a_new_upload_under_a_queued_name_stays(media, broken):
    media.upload("a")
    broken.add("a")
    purge()
    run_now("job")
    later(30)
    media.add("a", age=-20)
    broken.clear()
    run_now("job")
    assert (media.names(), alerts()) == (["a"], [("job", "notice")])


@pytest.mark.slow
def test_a_queued_name_is_not_applied_to_another_folder(media, broken, settings):
    media.upload("a")
    media.add("moved/a")
    broken.add("a")
    purge()
    run_now("job")
    broken.clear()
    settings.MEDIA_ROOT = str(media.root / "moved")
    for wait in (700, 31 * 86400):
        later(wait)
        watch()
    assert (media.names(), FileRemoval.objects.count()) == (["a", "moved/a"], 0)
    assert ("job", "notice") in alerts()


@pytest.mark.slow
def test_queued_files_wait_during_a_pause_and_outlive_their_task(media, broken):
    media.upload("a")
    broken.add("a")
    with internals.temporary_tasks():
        purge()
        run_now("job")
        broken.clear()
        command("pause", "job")
        live_through(1200, 600)
        assert (media.names(), alerts()) == (["a"], [])
    with internals.temporary_tasks():
        task(name="renamed")(lambda: None)
        assert command("rename", "job", "renamed").code == 0
        live_through(600, 600)
        assert (media.names(), FileRemoval.objects.get().task) == (["a"], "renamed")
    assert command("forget", "renamed").code == 0
    live_through(600, 600)
    assert media.names() == []


@pytest.mark.slow
def test_a_copy_removes_no_files_even_once_it_is_adopted(media, copier, broken):
    media.upload("inherited")
    broken.add("inherited")
    purge()
    watch()
    run_now("job")
    broken.clear()
    media.upload("on_the_copy")
    copier.use(copier.dump(), **STAGING)
    assert run_now("job").processed == 1
    assert "copy" in Run.objects.filter(task="job").latest("pk").output
    live_through(600, 600)
    assert command("adopt").code == 0
    run_now("job")
    live_through(600, 600)
    assert media.names() == ["inherited", "on_the_copy"]


def test_a_run_that_deletes_nothing_reads_no_file_column(media):
    purge(Album.objects.all)
    with statements() as seen:
        assert ending(run_now("job")) == "idle/nothing_to_do"
    assert not [each for each in seen if "shop_upload" in each]
