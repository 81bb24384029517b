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
    # Closures, and a `for` that takes one item: the cheapest countdown there is, and atomic too.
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
    """No I/O happens here, and no error of ours reaches the visitor."""
    here, winners = None, []
    try:
        here = dispatcher.current.get()
        winners = here.before_view()
    except Exception as error:
        log.warning("A request could not roll for maintenance: %s", text.describe(error))
    try:
        yield
    finally:
        try:
            if here:
                here.after_view(request, winners)
        except Exception as error:
            log.warning("A request could not start maintenance: %s", text.describe(error))
