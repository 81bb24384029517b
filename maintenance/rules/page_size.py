"""How many items a page holds, so that its transaction is short and its fixed cost is worth paying."""

import math
from typing import NamedTuple


class PageSize(NamedTuple):
    items: int
    fastest: float = math.inf  # seconds: the best guess at what any page costs, however small
    too_many: float = math.inf  # a size that was tried for the sake of that cost, and took too long

    def halved(self, tried: int) -> "PageSize":
        return self._replace(items=max(tried // 2, 1))

    def after(self, done: int, took: float, target: float, most: int) -> "PageSize":
        """A page aims at `target` seconds. Where even the smallest takes longer, it grows while that costs little."""
        fastest = min(self.fastest, took)
        allowed = max(target, 1.5 * fastest)
        too_many = done if took > allowed > target else self.too_many
        wanted = min(2 * done, done * allowed / max(took, 1e-6))
        if took <= 1.2 * fastest:
            wanted = max(wanted, min(done * (8 if done > 1 else 2), too_many - 1))
        return PageSize(int(max(1, min(max(wanted, self.items if took < target / 2 else 0), most))), fastest, too_many)
