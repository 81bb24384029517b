"""Calls to the webhook and ping URLs. Those are secrets, so no error from here quotes them."""

import base64
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from maintenance import text
from maintenance.store import clock

TIMEOUT = 10.0
TOO_LONG = (400, 413, 422)  # What services answer to a message above their limit.
_DOWN_STATUSES = (*range(300, 400), 401, 404, 405, 410, 429, 502, 503, 504)  # Any other message would get these too.


class DeliveryError(Exception):
    def __init__(self, message: str, *, down: bool = False, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.down = down  # Whether any other message would have failed too.
        self.status, self.retry_after = status, retry_after


class _Redirects(HTTPRedirectHandler):
    def redirect_request(self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Request | None:
        old, new = urlsplit(req.full_url), urlsplit(newurl)
        # Following a POST would turn it into a GET, and the alert would be lost with a 200.
        if req.data or new.scheme not in ("http", "https"):
            return None
        following = super().redirect_request(req, fp, code, msg, headers, newurl)
        if following and (new.netloc != old.netloc or new.scheme not in (old.scheme, "https")):
            following.remove_header("Authorization")
        return following


def call(url: str, body: bytes | None = None) -> str:
    """POST a JSON body, or GET if there is none. Returns the status and, of a GET, the start of the answer."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": "django-random-cron", **({"Content-Type": "application/json"} if body else {})}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    try:
        request = Request(parts._replace(netloc=host).geturl(), data=body, headers=headers)
        with build_opener(_Redirects).open(request, timeout=TIMEOUT) as response:
            answer = "" if body else response.read1(4096).decode(errors="replace").strip()
            return f"{response.status} {text.line(answer, 4096)[:100]}".strip()
    except HTTPError as error:
        wait = _seconds_asked(error.headers.get("Retry-After", ""))
        error.close()
        down = error.code in _DOWN_STATUSES or wait > 0
        raise DeliveryError(
            f"the server answered {error.code}", down=down, status=error.code, retry_after=wait
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        cause, down = getattr(error, "reason", error), isinstance(error, URLError | TimeoutError)
        raise DeliveryError(f"the server could not be reached ({type(cause).__name__})", down=down) from None


def _seconds_asked(retry_after: str) -> float:
    """Read a Retry-After header, which is a number of seconds or a date. Anything else asks for no wait."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(retry_after)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - clock.now())
    return 0.0


def ping(url: str) -> str:
    answer = call(url)
    if "(not found)" in answer:  # Healthchecks answers 200 even to an id that it does not know
        raise DeliveryError(f"the server answered {answer}, so it knows no check at this URL")
    return answer
