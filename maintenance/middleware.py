"""Gives each task its chance on every request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.http import HttpRequest
from django.utils.decorators import sync_and_async_middleware

from maintenance import text
from maintenance.process import log
from maintenance.web import dispatcher

__all__ = ["MaintenanceMiddleware"]


@sync_and_async_middleware
def MaintenanceMiddleware(get_response: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:  # noqa: N802
    # The dispatcher knows how many of the coming requests can start nothing, and the countdown has an item for each.
    # Each `for` below takes at most one item. That is the cheapest way to count down, and it needs no lock.
    countdown = dispatcher.countdown

    def on_request(request: HttpRequest) -> Any:
        for _ in countdown.requests_to_skip:
            return get_response(request)
        with _dispatching(request):
            return get_response(request)

    async def on_async_request(request: HttpRequest) -> Any:
        for _ in countdown.requests_to_skip:
            return await get_response(request)
        with _dispatching(request):
            return await get_response(request)

    return on_async_request if iscoroutinefunction(get_response) else on_request


@contextmanager
def _dispatching(request: HttpRequest) -> Iterator[None]:
    """Call the dispatcher before and after the view. It does no I/O, and its errors never reach the visitor."""
    current, winners = None, []
    try:
        current = dispatcher.current.get()
        winners = current.before_view()
    except Exception as error:
        log.warning("A request could not roll for maintenance: %s", text.describe(error))
    try:
        yield
    finally:
        try:
            if current:
                current.after_view(request, winners)
        except Exception as error:
            log.warning("A request could not start maintenance: %s", text.describe(error))
