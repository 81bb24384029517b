import math
from collections import Counter
from itertools import combinations, pairwise
from random import Random

import pytest

from maintenance.rules.dice import Dice

REQUESTS = 200_000


def near(count, chance, out_of=REQUESTS):
    return abs(count - chance * out_of) <= 4.5 * math.sqrt(out_of * chance * (1 - chance))


@pytest.mark.parametrize("chances", [{"a": 0.03, "b": 0.5, "c": 0.001, "d": 0.03, "e": 1.0, "f": 0.0}, {"a": 0.0004}])
def test_each_task_wins_at_its_own_rate_and_independently(chances):
    dice = Dice(chances, Random(1))
    rolls = [dice.roll() for _ in range(REQUESTS)]
    wins = Counter(name for winners in rolls for name in winners)
    pairs = Counter(pair for winners in rolls for pair in combinations(winners, 2))
    for name, chance in chances.items():
        assert near(wins[name], chance), name
    for one, other in combinations(chances, 2):
        assert near(pairs[one, other], chances[one] * chances[other]), (one, other)
    assert near(sum("a" in first and "a" in second for first, second in pairwise(rolls)), chances["a"] ** 2)


def test_rebuilding_the_dice_at_any_moment_keeps_the_rate():
    random = Random(2)
    assert near(sum(bool(Dice({"a": 0.03}, random).roll()) for _ in range(50_000)), 0.03, 50_000)


class Stuck(Random):
    def __init__(self, value):
        self.value = value

    def random(self):
        return self.value


@pytest.mark.parametrize(("draw", "rare_wins"), [(0.0, 100), (1 - 2**-53, 0)])
def test_extreme_draws_give_never_sometimes_always(draw, rare_wins):
    dice = Dice({"never": 0, "rare": 0.0001, "tiny": 5e-324, "always": 1}, Stuck(draw))
    wins = Counter(name for _ in range(100) for name in dice.roll())
    assert (wins["never"], wins["rare"], wins["always"]) == (0, rare_wins, 100)
