"""delete_orphan_files() on the file system."""

import os
import unicodedata
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, InMemoryStorage, Storage
from django.db import connection

from maintenance import run_now
from maintenance.batch.files import columns
from maintenance.contrib import delete_orphan_files
from maintenance.declare import registry
from maintenance.models import KeyValue
from maintenance.testing import run_task
from tests.files.media import approve, before_each_delete, purge, sweep
from tests.site.shop.models import Portrait, Scan, Upload
from tests.support.batches import ledgered
from tests.support.clock import later
from tests.support.copying import STAGING
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, ending, status, trigger, watch

SPELLINGS = [
    "./uploads/dot-slash.txt",
    "uploads//two-slashes.txt",
    "other/../uploads/parent.txt",
    "uploads\\backslash.txt",
    "/uploads/rooted.txt",
    "/media/uploads/in-media.txt",
    "https://cdn.example/media/uploads/a%20url.txt?size=2",
    "Uploads/UPPER-CASE.txt",
    "uploads/padded.txt ",
    unicodedata.normalize("NFD", "uploads/café.txt"),
]
SPELT = [
    "dot-slash",
    "two-slashes",
    "parent",
    "backslash",
    "rooted",
    "in-media",
    "a url",
    "upper-case",
    "padded",
    "café",
]


@on_all_databases
def test_only_old_files_under_the_folder_that_nothing_refers_to_go(media):
    media.upload("uploads/used")
    media.upload("uploads/elsewhere", using="other")
    Portrait.plain.create(picture="uploads/hidden", trashed=True)
    Scan.objects.create(page="uploads/child")
    media.add("uploads/hidden", "uploads/child", "uploads/nobody.png", "uploads/anybody.png")
    media.add("uploads2/beside", "above", "uploads/.htaccess", "uploads/.cache/a")
    media.add("uploads/young", age=6 * 86400)
    kept = media.names()
    media.add("uploads/orphan", "uploads/deep/er/used", "uploads/USED", "uploads/100% \udcff\n")
    sweep()
    assert (run_task("job").processed, media.names()) == (4, kept)
    assert ending(run_task("job")) == "idle/nothing_to_do"


def test_the_first_pass_that_finds_anything_needs_approval_and_the_next_does_not(media):
    media.upload("uploads/used")
    sweep()
    assert ending(run_now("job")) == "idle/nothing_to_do"
    media.add("uploads/first")
    shown = command("run", "job", "--dry-run").out
    assert "1 file" in shown and "uploads/first" in shown and "JSON" in shown
    assert ending(run_now("job")) == "skipped/needs_approval"
    assert (status("job")["health"], len(media.names())) == ("needs_approval", 2)
    assert command("approve", "job").code == 0
    assert run_now("job").processed == 1
    media.add("uploads/second")
    assert (run_now("job").processed, media.names()) == (1, ["uploads/used"])


@pytest.mark.slow
def test_a_later_pass_over_most_of_the_folder_is_braked(media):
    media.upload(*(f"uploads/{number}" for number in range(120)))
    media.add("uploads/first")
    sweep()
    approve()
    run_now("job")
    Upload.objects.all().delete()
    assert (run_now("job").reason, len(media.names())) == ("needs_approval", 120)
    media.upload(*media.names())
    assert (ending(run_now("job")), status("job")["health"]) == ("idle/nothing_to_do", "ok")


def test_the_first_pass_needs_approval_even_without_a_brake(media):
    media.add("uploads/a")
    sweep(confirm_over=None)
    assert (run_now("job").reason, media.names()) == ("needs_approval", ["uploads/a"])


@on_all_databases
def test_a_name_that_is_spelt_differently_is_a_reference_also_late_in_a_long_table(media, monkeypatch):
    monkeypatch.setattr(columns, "_FIRST_PAGE", 1)
    monkeypatch.setattr(columns, "_PAGE", 3)
    media.add(*(f"uploads/{name}.txt" for name in [*SPELT, "absolute"]))
    kept = media.names()
    media.add("uploads/orphan.txt")
    names = ["first", *SPELLINGS, str(media.root / "uploads/absolute.txt")]
    Upload.objects.bulk_create(Upload(file=name) for name in names)
    sweep()
    assert (run_task("job").processed, media.names()) == (1, kept)


@pytest.mark.parametrize(
    ("location", "name"),
    [("media/uploads", "a"), (".", "media/uploads/a"), ("link", "uploads/a"), (None, "a"), (None, "site/uploads/a")],
    ids=["inner", "outer", "linked", "opaque with a prefix", "opaque without one"],
)
def test_another_storage_that_reaches_the_file_counts(media, monkeypatch, tmp_path, location, name):
    (tmp_path / "link").symlink_to(media.root)
    storage = FileSystemStorage(tmp_path / location) if location else Storage()
    monkeypatch.setattr(Portrait.picture.field, "storage", storage)
    media.add("uploads/a", "uploads/b")
    Portrait.objects.create(picture=name)
    sweep()
    run_task("job")
    assert media.names() == ["uploads/a"]


def test_links_are_neither_followed_nor_removed_and_a_used_link_keeps_its_target(media):
    media.add("outside/a", "outside/b", "uploads/target", "uploads/orphan")
    for link, target in {"uploads/folder": "outside", "uploads/file": "outside/b", "used": "uploads/target"}.items():
        (media.root / link).symlink_to(media.root / target)
    Upload.objects.create(file="used")
    sweep()
    assert run_task("job").processed == 1
    assert media.names() == ["outside/a", "outside/b", "uploads/file", "uploads/target", "used"]


def test_a_file_that_is_taken_into_use_during_the_pass_stays(media, monkeypatch):
    media.add(*(f"uploads/{name}" for name in "abcdef"))
    sweep()
    run_task("job", interrupt_after=1)
    Upload.objects.create(file="uploads/b")
    media.add("uploads/c", age=0)
    before_each_delete(monkeypatch, lambda name: Upload.objects.create(file="uploads/e"))
    monkeypatch.setattr("maintenance.batch.files.references._SECONDS_FOR_SINGLE_CHECKS", 60)  # For a loaded machine.
    assert run_task("job").processed == 2
    assert media.names() == ["uploads/b", "uploads/c", "uploads/e"]


@pytest.mark.slow
def test_a_pass_lists_the_folder_once_and_the_next_sees_an_orphan_that_sorts_earlier(media, monkeypatch):
    monkeypatch.setattr("maintenance.store.listings._PAGE", 2)
    listed, listdir = [], FileSystemStorage.listdir
    monkeypatch.setattr(FileSystemStorage, "listdir", lambda self, path: listed.append(path) or listdir(self, path))
    media.add(*(f"uploads/{name}" for name in "bcdefgh"))
    sweep()
    run_task("job", interrupt_after=3)
    media.add("uploads/a")
    assert [run_task("job", interrupt_after=3).processed for _ in range(2)] == [3, 1]
    assert (listed, media.names()) == (["uploads"], ["uploads/a"])
    assert not KeyValue.objects.filter(kind="listing").exists()
    run_task("job")
    assert media.names() == []


@pytest.mark.slow
def test_a_file_that_cannot_be_removed_is_retried_unless_it_has_come_into_use(media, monkeypatch):
    locked = {"uploads/b", "uploads/c"}

    def refuse(name):
        if name in locked:
            raise PermissionError(name)

    before_each_delete(monkeypatch, refuse)
    media.add(*(f"uploads/{name}" for name in "abcd"))
    sweep()
    approve()
    result = run_now("job")
    assert (result.processed, result.items_failed, set(ledgered())) == (2, 2, locked)
    locked.clear()
    Upload.objects.create(file="uploads/c")
    later(3600)
    trigger("job")
    assert (media.names(), ledgered()) == (["uploads/c"], {})


def test_a_subfolder_that_may_not_be_read_is_passed_over_with_one_notice(media, monkeypatch):
    def listdir(storage, path, original=FileSystemStorage.listdir):
        if path.endswith("private"):
            raise PermissionError(path)
        return original(storage, path)

    monkeypatch.setattr(FileSystemStorage, "listdir", listdir)
    media.add("uploads/a", "uploads/private/b")
    sweep()
    assert [run_task("job").processed for _ in range(2)] == [1, 0]
    assert (media.names(), alerts()) == (["uploads/private/b"], [("job", "notice")])


class Wrapper(Storage):
    """It has neither a folder nor a bucket."""

    def __init__(self):
        inner = InMemoryStorage()
        for method in ("save", "delete", "exists", "listdir", "get_modified_time"):
            setattr(self, method, getattr(inner, method))


@pytest.mark.parametrize("backend", [InMemoryStorage, Wrapper])
def test_storages_that_use_no_disk_work_with_both_tasks(media, monkeypatch, backend):
    storage = backend()
    monkeypatch.setattr("maintenance.batch.sources.orphans.storages", {"default": storage})
    monkeypatch.setattr(Upload.file.field, "storage", storage)
    for name in ("uploads/used", "uploads/deep/used"):
        storage.save(name, ContentFile(b""))
    Upload.objects.create(file="uploads/used")
    later(8 * 86400)
    sweep()
    assert (run_task("job").processed, storage.exists("uploads/used")) == (1, True)
    purge(options={"name": "purge"})
    assert (run_task("purge").processed, storage.exists("uploads/used")) == (1, False)


def test_a_database_that_cannot_be_read_is_a_refusal(media, unreadable):
    media.add("uploads/a")
    sweep()
    assert "'other' cannot be read" in run_task("job").error
    assert media.names() == ["uploads/a"]


def test_a_table_that_is_missing_is_a_refusal(media, monkeypatch):
    monkeypatch.setattr(Portrait._meta, "db_table", "not_migrated_yet")
    media.add("uploads/a")
    sweep()
    assert f"'{connection.alias}' cannot be read" in run_task("job").error
    assert media.names() == ["uploads/a"]


@pytest.mark.parametrize(
    ("folder", "change", "why"),
    [
        ("linked", lambda root: {}, "symbolic link"),
        ("linked/inner", lambda root: {}, "symbolic link"),
        ("uploads", lambda root: {"MEDIA_ROOT": ""}, "MEDIA_ROOT is not set"),
        ("", lambda root: {"BASE_DIR": root}, "contains BASE_DIR"),
        ("uploads", lambda root: {"STATIC_ROOT": root / "uploads/inner"}, "contains STATIC_ROOT"),
    ],
)
def test_a_folder_that_may_hold_other_things_is_refused(media, settings, monkeypatch, folder, change, why):
    monkeypatch.chdir(media.root)
    media.add("uploads/inner/a")
    os.symlink("uploads", "linked")
    for name, value in change(media.root).items():
        setattr(settings, name, value)
    sweep(folder)
    assert why in run_task("job").error
    assert media.names() == ["uploads/inner/a"]


@pytest.mark.parametrize("forced", [True, False])
@pytest.mark.slow
def test_a_copy_removes_nothing_and_needs_a_new_approval_once_it_is_adopted(media, copier, forced):
    media.add("uploads/first")
    sweep()
    watch()
    approve()
    run_now("job")
    media.add("uploads/a", "uploads/b", "uploads/c")
    assert run_task("job", interrupt_after=2, brake=True).processed == 2
    copier.use(copier.dump(), **STAGING)
    if forced:
        assert command("run", "job", "--yes").code == 0
    assert command("adopt").code == 0
    assert (run_now("job").reason, media.names()) == ("needs_approval", ["uploads/c"])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        *(({"folder": each}, "inside the storage") for each in ("../a", "a/../..", "/srv", "C:\\a", "s3://a/b")),
        ({"folder": "uploads/%Y/"}, "cannot be a pattern"),
        ({"folder": None}, "must be text"),
        ({"older_than": 7}, "needs a unit"),
        ({"older_than": "0s"}, "more than 0"),
        ({"storage": "defualt"}, "default"),
        ({"storage": FileSystemStorage()}, "one of STORAGES"),
        ({"storage": "staticfiles"}, "static files"),
        ({"workers": 2}, "Remove it"),
    ],
)
def test_bad_arguments_say_what_to_write(arguments, advice):
    with pytest.raises(ImproperlyConfigured, match=advice):
        delete_orphan_files(**{"folder": "uploads", "older_than": "7d", **arguments})


@pytest.mark.parametrize("folder", ["a/b", " a/b/ ", "./a//b", "a\\b", Path("a/b")])
def test_a_folder_can_be_written_in_any_usual_way(folder):
    delete_orphan_files(folder, older_than="7d")
    assert registry.get("files.delete_orphans_a_b").body.folder == "a/b"
