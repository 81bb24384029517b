"""Open passes, cursors and failed items."""

from functools import partial

from tests.compatibility.depot import kinds

EVERY_ROW = list(range(12))


def half_done_pass(kind, site):
    name = f"upgrade.pass.{kind}"
    # On SQLite, release 0.1 gets a time that the database wrote right only as far as its first page.
    assert site.run(name, stop_after=3 if kind.startswith("database_time_") else 5) == "partial shutdown"
    yield
    assert site.run(name, stop_after=2) == "partial shutdown"
    ending = site.run(name, stop_after=20)  # a cursor that does not advance would never end
    assert sorted(site.recorded(name)) == EVERY_ROW
    assert ending == "succeeded drained"  # its Expect needs the counts of all three runs


def half_done_purge(site):
    name = "upgrade.purge"
    site.junk(add=list(range(10, 20)), clear=True)
    assert site.run(name, stop_after=4) == "partial shutdown"
    assert site.junk(add=[1, 99]) == [1, *range(14, 20), 99]
    yield
    assert site.run(name) == "succeeded drained"
    assert site.junk() == [1, 99]  # behind the cursor and past the end, so they belong to the next pass


def killed_run(site):
    name = "upgrade.killed"
    site.die_in_run(name, at=5)
    assert site.recorded(name) == EVERY_ROW[:5]
    yield
    assert site.run(name) == "skipped locked"  # its lease lasts half an hour
    assert site.run(name, hours=1) == "succeeded drained"
    assert site.recorded(name) == EVERY_ROW
    assert "abandoned" in [run["reason"] for run in site.status(name)["recent_runs"]]


def failed_items(kind, site):
    name = f"upgrade.ledger.{kind}"
    order = site.numbers_in_order(kind) if kind in kinds.KEYS else EVERY_ROW
    quarantined, waiting = order[2], order[8]

    def unhandled():
        handled = site.recorded(name)
        assert len(handled) == len(set(handled))
        return sorted(set(EVERY_ROW) - set(handled))

    def entries():
        fields = ("quarantined", "attempts", "key", "error")
        return sorted([item[field] for field in fields] for item in site.status(name)["failed_items"])

    site.run(name, stop_after=6, failing=[quarantined])
    site.run(name, hours=2, failing=[quarantined, waiting])
    stored = entries()
    assert [entry[:2] for entry in stored] == [[False, 1], [True, 2]]
    yield
    site.run(name, hours=2)
    assert unhandled() == sorted([quarantined, waiting])
    assert entries() == stored
    site.run(name, hours=4)
    assert unhandled() == [quarantined]
    assert site.command("retry", name, "--", stored[1][2], hours=5) == [{"name": name, "released": 1}]
    site.run(name, hours=6)
    assert unhandled() == []
    assert entries() == []


def released_item(site):
    name = "upgrade.released"
    site.run(name, failing=[4])
    assert site.command("retry", name) == [{"name": name, "released": 1}]
    yield
    if site.release != "0.1":  # which did not store that a person had released the item
        assert site.status(name)["health"] == "quarantined"  # it is a problem until it succeeds
    site.command("run", "--due", name, hours=1)
    assert sorted(site.recorded(name)) == EVERY_ROW
    status = site.status(name)
    assert (status["health"], status["failed_items"]) == ("ok", [])


def split_pass(kind, site):
    name = f"upgrade.split.{kind}"
    assert site.run(name, stop_after=3) == "partial shutdown"
    yield
    assert site.status(name)["progress"]["done"] == 3
    assert site.run(name, stop_after=2) == "partial shutdown"
    ending = site.run(name)
    assert sorted(site.recorded(name)) == EVERY_ROW
    assert ending == "succeeded drained"


def split_pass_with_a_killed_worker(site):
    name = "upgrade.split.killed"
    site.die_in_run(name, at=3)
    assert site.run(name, stop_after=2) == "partial shutdown"
    assert 3 not in site.recorded(name)  # the dead worker still holds the range of this row
    yield
    assert site.run(name, stop_after=1) == "partial shutdown"
    assert 3 not in site.recorded(name)
    ending = site.run(name, hours=1)
    assert sorted(site.recorded(name)) == EVERY_ROW
    assert ending == "succeeded drained"
    assert not site.status(name)["running"]


SINCE_0_1 = {
    **{f"pass: {kind}": partial(half_done_pass, kind) for kind in (*kinds.ORDERINGS, *kinds.FEEDS, "pages")},
    **{f"failed items: {kind}": partial(failed_items, kind) for kind in (*kinds.KEYS, *kinds.FEEDS)},
    "released item": released_item,
    "purge": half_done_purge,
    "killed run": killed_run,
}
SINCE_0_2 = {
    **{f"pass: {kind}": partial(half_done_pass, kind) for kind in kinds.ORDERINGS_SINCE_0_2},
    **{f"split pass: {kind}": partial(split_pass, kind) for kind in kinds.KEYS},
    "killed worker": split_pass_with_a_killed_worker,
}
