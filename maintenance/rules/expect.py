"""What a task must produce."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from django.core.exceptions import ImproperlyConfigured

from maintenance.rules import values
from maintenance.rules.result import Result
from maintenance.rules.signatures import call_with


@dataclass(frozen=True, kw_only=True)
class Expect:
    """Limits on each finished run or pass. With `within`, `at_least` applies to the total over that period."""

    at_least: Annotated[int | None, values.count] = None
    at_most: Annotated[int | None, values.count] = None
    max_error_rate: Annotated[float | None, values.fraction] = None
    check: Annotated[Callable[[Result], object] | Callable[[], object] | None, values.function] = None
    within: Annotated[timedelta | float | None, values.positive_seconds] = None

    if TYPE_CHECKING:  # The constructor also takes text, but the fields hold only parsed values.

        def __init__(
            self,
            *,
            at_least: int | str | None = None,
            at_most: int | str | None = None,
            max_error_rate: float | str | None = None,
            check: Callable[[Result], object] | Callable[[], object] | None = None,
            within: timedelta | float | str | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        parsers = values.declared(Expect)
        for name, parser in parsers.items():
            try:
                parsed = values.optional(parser)(given := getattr(self, name))
            except ValueError as error:
                raise ImproperlyConfigured(f"Expect({name}={given!r}) {error}.") from None
            if not isinstance(given, timedelta):
                object.__setattr__(self, name, parsed)
        if self.within is not None and self.at_least is None:
            raise ImproperlyConfigured("Expect(within=...) needs at_least, the sum that the window must reach.")
        if all(getattr(self, name) is None for name in parsers):
            raise ImproperlyConfigured("Expect() expects nothing: give at_least, at_most, max_error_rate or check.")
        if inspect.iscoroutinefunction(self.check):
            raise ImproperlyConfigured("Expect(check=...) cannot be async: pass a plain function.")
        if self.within is None and self.at_most is not None and (self.at_least or 0) > self.at_most:
            raise ImproperlyConfigured("Expect(at_least=...) is above at_most, so no run could meet it: swap them.")


def window(expect: Expect | None) -> float:
    """The length of `within` in seconds, or 0 where there is none."""
    return values.seconds(expect.within) if expect and expect.within else 0.0


def error_rate(processed: int, failed: int) -> float:
    return failed / (processed + failed) if failed else 0.0


def miss(expect: Expect | None, result: Result, *, approved: bool = False) -> str:
    """How the result falls short, or an empty string. With `approved`, a person has let it go past `at_most`."""
    if expect is None:
        return ""
    if expect.at_least is not None and not expect.within and result.processed < expect.at_least:
        return f"Expected at least {expect.at_least}, but it produced {result.processed}."
    if expect.at_most is not None and result.processed > expect.at_most and not approved:
        return f"Expected at most {expect.at_most}, but it produced {result.processed}."
    rate = error_rate(result.processed, result.items_failed)
    if expect.max_error_rate is not None and rate > expect.max_error_rate:
        return f"Expected at most {expect.max_error_rate:.1%} of items to fail, but {rate:.1%} did."
    if expect.check and not call_with(expect.check, result, "result"):
        return f"The check {getattr(expect.check, '__name__', 'given to Expect')} did not return True."
    return ""
