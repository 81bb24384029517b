"""django-storages' S3 back end, against a moto server on loopback."""

import os
import socket
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.core.files.storage import storages
from django.utils.functional import SimpleLazyObject

from maintenance import run_now
from maintenance.models import FileRemoval
from maintenance.testing import run_task
from tests.files.media import approve, purge, sweep
from tests.site.shop.models import Portrait, Upload
from tests.support import servers
from tests.support.clock import later
from tests.support.shortcuts import alerts, live_through

pytestmark = pytest.mark.slow


class Moto(servers.Server):
    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", servers.HOST, "-p", str(self.port)]

    def connect(self):
        def opened():
            with suppress(ConnectionError):
                return socket.create_connection((servers.HOST, self.port))

        return servers.wait_for(opened, 60, "moto")


@pytest.fixture(scope="module")
def moto():
    with pytest.MonkeyPatch.context() as patch:
        # With these and an explicit endpoint, boto3 reads no credentials and contacts nothing else.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", servers.HOST)
        server = Moto()
        server.user = {}  # It needs this Python's packages, which another user may not be able to read.
        with server:
            yield server


class Bucket:
    def __init__(self, settings, port):
        from botocore.config import Config

        self.settings, self.name = settings, uuid.uuid4().hex
        self.options = {"bucket_name": self.name, "access_key": "dummy", "secret_key": "dummy", "location": "media"}
        self.options |= {"region_name": "us-east-1", "client_config": Config(retries={"max_attempts": 0})}
        self.point_at(port)
        self.client = storages["default"].connection.meta.client
        self.client.create_bucket(Bucket=self.name)

    def point_at(self, port):
        self.options |= {"endpoint_url": f"http://{servers.HOST}:{port}"}
        default = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": dict(self.options)}
        self.settings.STORAGES = {**self.settings.STORAGES, "default": default}

    def add(self, *keys):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.client.put_object(Bucket=self.name, Key=key, Body=b""), keys))

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(each["Key"] for page in pages for each in page.get("Contents", ()))


@pytest.fixture
def bucket(other_database, moto, settings):
    return Bucket(settings, moto.port)


def test_a_sweep_reads_every_page_of_a_listing(bucket):
    used = [f"uploads/{number:04}.txt" for number in range(1010)]  # S3 lists 1,000 keys at a time.
    Upload.objects.bulk_create(Upload(file=name) for name in used)
    kept = [f"media/{name}" for name in used] + ["uploads/outside.txt", "media/uploads2/beside.txt"]
    bucket.add(*kept, "media/uploads/0000-first.txt", "media/uploads/last.txt", "media/uploads/z/deep ü+.txt")
    sweep()
    assert run_now("job").status == "idle"
    later(8 * 86400)
    approve()
    assert (run_now("job").processed, bucket.keys()) == (3, sorted(kept))


def test_other_prefixes_count_and_keys_that_the_storage_would_tidy_up_stay(bucket, monkeypatch):
    inner = storages["default"].__class__(**bucket.options | {"location": "media/uploads/"})
    monkeypatch.setattr(Portrait.picture.field, "storage", SimpleLazyObject(lambda: inner))
    Portrait.objects.create(picture="a/b")
    kept = [f"media/uploads/{key}" for key in ("", "/twice", "a/", "a/b", "a\\b")]
    bucket.add(*kept, "media/uploads/orphan")
    later(8 * 86400)
    sweep()
    assert (run_task("job").processed, bucket.keys()) == (1, kept)


def test_a_purge_waits_out_an_outage(bucket, moto):
    bucket.add("media/a", "media/shared")
    Upload.objects.bulk_create(Upload(file=name) for name in ("a", "shared", "missing"))
    Portrait.objects.create(picture="shared")
    purge()
    with socket.socket() as not_listening:
        not_listening.bind((servers.HOST, 0))
        bucket.point_at(not_listening.getsockname()[1])
        assert run_now("job").processed == 3
        live_through(1400, 700)
    assert (alerts(), FileRemoval.objects.count()) == ([("", "files_not_removed")], 3)
    bucket.point_at(moto.port)
    live_through(700, 700)
    assert (bucket.keys(), FileRemoval.objects.count()) == (["media/shared"], 0)
