"""Makes text from tasks, items and exceptions safe to store, log and print."""

import hashlib
import re
import traceback
from urllib.parse import urlsplit

from maintenance import conf

# Controls, surrogates, and the characters that break or reorder lines. Tab and newline may stay.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def block(value: object, limit: int = 8000) -> str:
    """Lines of text with no secrets or control characters. Too long a text loses its middle."""
    text = str(value)
    for secret in _secrets():
        text = text.replace(secret, "[hidden]")
    text = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
    if len(text) > limit:
        half = (limit - 5) // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return text


def line(value: object, limit: int = 1000) -> str:
    return block(str(value).replace("\n", "\\n").replace("\t", "\\t"), limit)


def describe(error: BaseException) -> str:
    try:
        message = str(error).strip()
    except Exception:
        message = "(its message could not be read)"
    return line(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def trace(error: BaseException) -> str:
    """The traceback, without local variables."""
    return block("".join(traceback.format_exception(error)))


def _secrets() -> list[str]:
    given = conf.get()
    urls = [url for url in (given.WEBHOOK_URL, given.PING_URL) if url]
    # HTTP libraries often quote the path alone, and that is where the key is.
    parts = [part for url in urls for part in urlsplit(url)[2:4]]
    return urls + [secret for secret in (*parts, given.PROBE_TOKEN) if len(secret) >= 8]


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
