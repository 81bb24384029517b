"""How many items a page holds, so that its transaction is short and its fixed cost is worth paying."""

import math
from typing import NamedTuple


class PageSize(NamedTuple):
    items: int
    fastest: float = math.inf  # The seconds that the fastest page took, as a guess at the fixed cost of any page.
    too_many: float = math.inf  # A size that was tried in order to spread the fixed cost, and took too long.

    def halved(self, tried: int) -> "PageSize":
        return self._replace(items=max(tried // 2, 1))

    def after(self, done: int, took: float, target: float, most: int) -> "PageSize":
        """Return the next size, after a page of `done` items that `took` that many seconds.

        A page aims at `target` seconds. If even the smallest takes longer, pages grow for as long as that costs little.
        """
        fastest = min(self.fastest, took)
        allowed = max(target, 1.5 * fastest)
        too_many = done if took > allowed > target else self.too_many
        wanted = min(2 * done, done * allowed / max(took, 1e-6))
        if took <= 1.2 * fastest:  # Nearly all the time was fixed cost, so a much larger page is worth trying.
            wanted = max(wanted, min(done * (8 if done > 1 else 2), too_many - 1))
        if took < target / 2:  # A quick page is no reason to shrink, even if it held only a few items.
            wanted = max(wanted, self.items)
        return PageSize(int(max(1, min(wanted, most))), fastest, too_many)
