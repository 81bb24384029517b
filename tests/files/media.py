"""Files in a temporary MEDIA_ROOT, and the two tasks that remove them."""

import os
import time

from django.core.files.storage import FileSystemStorage

from maintenance import Purge, operations, run_now, task
from maintenance.contrib import delete_orphan_files
from maintenance.declare import registry
from tests.site.shop.models import Upload

OLD = 30 * 86400


class Media:
    def __init__(self, root):
        self.root = root
        root.mkdir()

    def add(self, *names, age=OLD):
        for name in names:
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("content")
            os.utime(path, (time.time() - age,) * 2)

    def upload(self, *names, using="default", **fields):
        self.add(*names)
        return Upload.objects.using(using).bulk_create(Upload(file=name, **fields) for name in names)

    def names(self):
        found = (os.path.join(folder, name) for folder, _, names in os.walk(self.root) for name in names)
        return sorted(os.path.relpath(path, self.root) for path in found)


def before_each_delete(monkeypatch, action):
    original = FileSystemStorage.delete

    def delete(storage, name):
        action(name)
        original(storage, name)

    monkeypatch.setattr(FileSystemStorage, "delete", delete)


def purge(rows=Upload.objects.all, options=None, **attributes):
    attributes = {"items": lambda self: rows(), "delete_files": True, "confirm_over": None, **attributes}
    task(**{"name": "job", "cooldown": 0, **(options or {})})(type("Job", (Purge,), attributes))


def sweep(folder="uploads/", **options):
    delete_orphan_files(folder, older_than="7d", name="job", cooldown=0, **options)


def approve():
    """Let the first pass stop for approval, and give it."""
    assert run_now("job").reason == "needs_approval"
    operations.approve(registry.get("job"))
