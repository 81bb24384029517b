import pytest

from maintenance.rules.page_size import PageSize


def sizes(fixed, each, most=1000, pages=12):
    size, seen = PageSize(1), []
    for _ in range(pages):
        seen.append(size.items)
        size = size.after(size.items, fixed + each * size.items, 0.06, most)
    return seen


def test_a_fixed_cost_is_spread_over_ever_more_items():
    assert sizes(0.7, 0.0001)[4:] == [1000] * 8


@pytest.mark.parametrize(("each", "settles_at"), [(0.00001, 1000), (0.001, 58), (0.02, 2), (0.7, 1)])
def test_pages_settle_at_what_fits_the_target(each, settles_at):
    seen = sizes(0.002, each)
    assert abs(seen[-1] - settles_at) <= 1
    assert max(seen) <= 2 * settles_at
