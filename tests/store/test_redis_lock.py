"""The Redis half of the lock, and its faults."""

import logging
import time

import pytest
from django_redis.client import ShardClient

from maintenance import run_now, task
from maintenance.models import TaskState
from tests.support.holding import declare_held, hold, refused_for
from tests.support.marks import on_both_caches, on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import ending, statements, status, trigger


@on_two_databases
@on_both_caches
@pytest.mark.parametrize("fault", ["flush", "freeze", "kill"])
def test_a_redis_fault_mid_run_causes_no_overlap_and_stops_no_work(site, redis, fault):
    declare_held(site, lease=3)
    holder = hold(site)
    {"flush": redis.connect().flushall, "freeze": redis.freeze, "kill": redis.stop}[fault]()
    refused_for(1.3)
    site.journal.write("release", 1)
    site.journal.write("release", 2)
    assert holder.result() == "succeeded/finished"
    assert ending(run_now("job")) == "succeeded/finished"


def test_a_frozen_redis_does_not_starve_a_short_lease(site, redis, settings):
    declare_held(site, lease=0.9)
    holder = hold(site)
    settings.MAINTENANCE = {"LOCK_CACHE": None}  # or each look from here would wait for Redis
    redis.freeze()
    until = time.monotonic() + 3
    while time.monotonic() < until:
        assert status("job")["running"]
        time.sleep(0.02)
    site.journal.write("release", 1)
    assert holder.result() == "succeeded/finished"


@on_both_caches
def test_a_contender_that_redis_turns_away_makes_no_sql_call(site, redis):
    declare_held(site)
    holder = hold(site)
    with statements() as sql:
        assert ending(trigger("job", won=True)) == "skipped/locked"
    assert sql == []
    (key,) = redis.connect().keys()
    assert 0 < redis.connect().pttl(key) <= 30_000
    assert f":{holder.pid}:" in redis.connect().get(key).decode()


@on_both_caches
def test_key_prefixes_keep_sites_apart_and_cache_versions_do_not(site, redis, settings):
    def use(**cache):
        settings.CACHES = {
            "default": {"BACKEND": settings.CACHES["default"]["BACKEND"], "LOCATION": redis.url, **cache}
        }

    use(KEY_PREFIX="one")
    declare_held(site)
    hold(site).kill()
    TaskState.objects.update(lease_until=None, owner="")  # only Redis holds it now
    site.journal.write("release", 2)
    use(KEY_PREFIX="one", VERSION=2)
    assert ending(run_now("job")) == "skipped/locked"
    use(KEY_PREFIX="two")
    assert ending(run_now("job")) == "succeeded/finished"


@pytest.mark.parametrize("backend", ["locmem.LocMemCache", "dummy.DummyCache"])
def test_a_cache_that_is_not_shared_still_gives_one_run(site, settings, backend):
    settings.CACHES = {"default": {"BACKEND": f"django.core.cache.backends.{backend}"}}
    settings.MAINTENANCE = {"LOCK_CACHE": "default"}
    declare_held(site)
    hold(site)
    assert ending(run_now("job")) == "skipped/locked"


@pytest.mark.parametrize(
    "options", [{}, {"IGNORE_EXCEPTIONS": True}, {"CLIENT_CLASS": "django_redis.client.ShardClient"}]
)
def test_an_outage_is_logged_once_each_way(database, redis, settings, caplog, options):
    settings.CACHES = redis.caches(OPTIONS=options)
    task(name="job")(lambda: len(redis.connect().keys()) if redis.process.poll() is None else 9)
    assert run_now("job").processed == 1
    redis.stop()
    assert [run_now("job").processed for _ in range(20)] == [9] * 20
    redis.start()
    wait_for(lambda: run_now("job").processed == 1)
    assert [(each.levelno, each.message[:20]) for each in caplog.records] == [
        (logging.WARNING, "Redis is unreachable"),
        (logging.WARNING, "Redis is reachable a"),
    ]


def test_an_acquire_that_timed_out_gives_the_lock_back(database, redis):
    task(name="job")(lambda: None)
    run_now("job")
    redis.freeze()
    assert run_now("job").status == "succeeded"
    redis.thaw()
    wait_for(lambda: redis.connect().info("commandstats")["cmdstat_set"]["calls"] == 2)
    wait_for(lambda: not redis.connect().keys(), 10)


class ShardClient6(ShardClient):
    """As in django-redis 6.0, whose lock() has no `blocking`."""

    def lock(self, key, version=None, timeout=None, thread_local=True):
        return super().lock(key, version=version, timeout=timeout, thread_local=thread_local)


def test_a_sharded_cache_holds_the_lock(site, redis, settings, caplog):
    settings.CACHES = redis.caches(OPTIONS={"CLIENT_CLASS": f"{__name__}.ShardClient6"})
    declare_held(site)
    hold(site)
    with statements() as seen:
        assert ending(run_now("job")) == "skipped/locked"
    assert not seen and not caplog.records
