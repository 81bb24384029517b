"""Through any order of leases, hand-backs and deaths, the ranges cover the ordering with no gap and no overlap."""

import random

import pytest

from maintenance.rules import ranges
from maintenance.rules.progress import CrashProbe, Position
from maintenance.rules.ranges import Range, Split
from maintenance.store import codec


def keys_in(each, keys):
    return [key for key in keys if (each.after is None or key > each.after.key) and key <= each.end.key]


@pytest.mark.parametrize("seed", range(40))
def test_each_key_is_done_or_in_exactly_one_range(seed):
    dice = random.Random(seed)
    keys = sorted(dice.sample(range(10**9), dice.randint(1, 120)))
    split, held, done = Split(free=(Range(None, Position(keys[-1])),)), {}, []
    while not split.drained:
        worker = f"#{dice.randrange(6)}"
        if worker not in split.workers:
            split = split.joined(worker) if split.places(dice.randint(1, 6)) else split
        elif worker not in held and split.free:
            size, ahead = dice.randint(1, 15), keys_in(split.free[0], keys)
            edge = Position(ahead[size - 1]) if size <= len(ahead) and not split.free[0].suspect else None
            split, held[worker] = split.leased(worker, size, edge)
        elif worker in held and dice.random() < 0.7 and (ahead := keys_in(held[worker], keys)):
            done.append(ahead[0])
            held[worker] = held[worker]._replace(after=Position(ahead[0]))
        elif worker in held:
            rest, dies = held.pop(worker), dice.random() < 0.4
            rest = rest._replace(probe=CrashProbe(deaths=int(dies))) if keys_in(rest, keys) else None
            split = split.left(worker, rest) if dies else split.handed_back(worker, rest, 0)
        split = codec.decode("split", codec.encode("split", split))
        covered = [key for each in (*split.free, *held.values()) for key in keys_in(each, keys)]
        assert sorted(done + covered) == keys
    assert sorted(done) == keys


@pytest.mark.parametrize(
    ("size", "settled", "took", "then"),
    [(1, 1, 0.01, 4), (40, 40, 2.0, 10), (10, 1, 5.0, 1), (10, 0, 0.0, 40), (90_000, 90_000, 0.1, ranges.LARGEST)],
)
def test_a_range_is_sized_by_how_the_last_one_went(size, settled, took, then):
    assert ranges.next_size(size, settled, took, 0.5) == then
