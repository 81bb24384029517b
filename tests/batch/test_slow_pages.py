import time

from maintenance import Batch, task
from tests.site.shop.models import Item
from tests.support.shortcuts import make_items, trigger


def test_pages_with_a_high_fixed_cost_keep_their_size_from_slice_to_slice(database):
    make_items(500)
    sizes = []

    @task(name="job", cooldown=0)
    class Job(Batch):
        def items(self):
            return Item.objects.all()

        def process_page(self, items):
            sizes.append(len(items))
            time.sleep(0.2)

    for _ in range(2):
        trigger("job", won=True, budget=0)
    assert sizes == [1, 2]
