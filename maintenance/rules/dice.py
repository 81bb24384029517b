"""Gives each task its own chance on each request, while a request that wins nothing costs one step of a countdown."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate, repeat
from random import Random

# No exponential draw from a 53-bit source exceeds 36.8, so a stretch this long is always hit.
_CERTAIN = 40.0
# At least one request in this many reaches the dispatcher, which is how it notices a fork that ran no hook.
LONGEST_GAP = 2000


class Dice:
    """Lays the tasks end to end on a line, once for each request, and throws darts along it.

    A task's stretch is -log(1 - p) long, so darts at exponential distances hit it with chance p,
    whatever happens to its neighbours. One draw therefore skips every losing request at once.
    """

    def __init__(self, chances: Mapping[str, float], random: Random) -> None:
        self.chances = chances
        self._names = [name for name, chance in chances.items() if chance > 0]
        stretches = (-math.log1p(-p) if p < 1 else _CERTAIN for p in chances.values() if p > 0)
        self._ends = list(accumulate(stretches))
        self._random = random
        self._throw()

    def roll(self) -> list[str]:
        """Return the tasks that win on one request. `gap` has an item for each coming request on which none wins."""
        for _ in self.gap:
            return []
        winners = []
        dart = self._dart
        while (index := bisect_right(self._ends, dart)) < len(self._ends):
            winners.append(self._names[index])
            dart = self._ends[index] + self._distance()
        self._throw()
        return winners

    def _throw(self) -> None:
        """Draw how many requests will lose, and where the dart lands on the request after them."""
        length = self._ends[-1] if self._ends else 0.0
        distance = self._distance()
        if distance < length * (LONGEST_GAP + 1):
            losers, self._dart = divmod(distance, length)
        else:
            losers, self._dart = LONGEST_GAP, math.inf
        self.gap: Iterator[None] = repeat(None, int(losers))

    def _distance(self) -> float:
        return -math.log1p(-self._random.random())
