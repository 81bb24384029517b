"""Calls to the webhook and ping URLs. Those are secrets, so no error from here quotes them."""

import base64
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

TIMEOUT = 10.0


class DeliveryError(Exception):
    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class _NoRedirects(HTTPRedirectHandler):
    """Following one would turn the POST into a GET, and the alert would be lost with a 200."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


def call(url: str, body: bytes | None = None) -> None:
    """POST a JSON body, or GET if there is none."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": "django-random-cron", **({"Content-Type": "application/json"} if body else {})}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    try:
        request = Request(parts._replace(netloc=host).geturl(), data=body, headers=headers)
        build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
    except HTTPError as error:
        wait = error.headers.get("Retry-After", "")
        error.close()
        raise DeliveryError(f"the server answered {error.code}", float(wait) if wait.isdecimal() else 0.0) from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise DeliveryError(f"the server could not be reached ({type(cause).__name__})") from None
