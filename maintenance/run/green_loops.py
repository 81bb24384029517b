"""Under gevent, keeps an async function's event loop out of the sight of requests.

asyncio records the running loop for each real thread, and all greenlets share one thread. While the function waits,
Django would see its loop in every request, and refuse that request's queries with SynchronousOnlyOperation.
"""

import asyncio
from functools import cache
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary


@cache
def keep_apart() -> None:
    """From now on each greenlet sees only the loop that it runs itself, as a real thread does."""
    loops: WeakKeyDictionary[Any, asyncio.AbstractEventLoop] = WeakKeyDictionary()

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if loop := asyncio._get_running_loop():
            loops[origin] = loop
        asyncio._set_running_loop(loops.pop(target, None))
        if earlier_tracer:
            earlier_tracer(event, greenlets)

    earlier_tracer = import_module("greenlet").settrace(on_switch)
