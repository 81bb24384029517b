"""Where a task with isolate=None runs next."""

from dataclasses import replace

import pytest

from maintenance.rules.options import OPTIONS, Task
from maintenance.rules.placement import Placement, Seen

TASK = Task(name="job", code="c", release="1")
MOVED = Placement().saw(Seen(burnt_cpu=True), "setup")


def isolated(placement, now=100.0, task=TASK):
    return placement.is_isolated(task, now, green_threads=False)


@pytest.mark.parametrize(("given", "parsed"), [(None, None), ("none", None), (" Auto", None), ("no", False), (1, True)])
def test_the_option_takes_text(given, parsed):
    assert OPTIONS["isolate"](given) is parsed


def test_only_two_cut_offs_in_a_row_in_one_release_move_it():
    once = Placement().cut_off(1.0, "a")
    assert isolated(once.cut_off(2.0, "a"))
    assert not isolated(once.cut_off(1.0, "a"))
    assert not isolated(once.cut_off(2.0, "b"))
    assert not isolated(once.not_cut_off().cut_off(2.0, "a"))


def test_the_need_for_a_local_cache_lasts_until_the_code_or_the_caches_change():
    needy = MOVED.saw(Seen(used_local_cache=True), "setup")
    assert not isolated(needy.finished("setup"))
    assert isolated(needy.finished("another setup"))


def test_a_process_that_could_not_start_is_tried_again_after_an_hour_or_a_deploy():
    failed = MOVED.failed_to_start(TASK, 100.0)
    assert not isolated(failed, 3600.0)
    assert isolated(failed, 3701.0) and isolated(failed, task=replace(TASK, release="2"))


def test_it_takes_two_silent_processes_to_show_that_none_can_start():
    one = MOVED.launched(100.0).launched(101.0)
    assert not one.start_is_overdue(9000.0)
    two = one.launched(9000.0)
    assert not two.start_is_overdue(9001.0) and two.start_is_overdue(9031.0)
    assert not two.started().start_is_overdue(9031.0)
