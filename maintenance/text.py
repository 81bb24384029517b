"""Makes text from tasks, items and exceptions safe to store, log and print."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from traceback import TracebackException
from urllib.parse import urlsplit

from maintenance import conf

# Controls, surrogates, and the characters that break or reorder lines. Tab and newline may stay.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
_UNSAFE_IN_A_LINE = re.compile(rf"[\t\n]|{_UNSAFE.pattern}")
_JSON_ESCAPES = re.compile(r"((?:\\u[0-9a-f]{4})+)|\\.")


def block(value: object, limit: int = 8000) -> str:
    """Lines of text with no secrets or control characters. Too long a text loses its middle."""
    return _clean(str(value), limit, _UNSAFE)


def line(value: object, limit: int = 1000) -> str:
    return _clean(str(value), limit, _UNSAFE_IN_A_LINE)


def readable_json(stored: str) -> str:
    """Turn the escapes in ASCII JSON, or in a part of it, back into letters. The result is one safe line."""
    decoded = _JSON_ESCAPES.sub(lambda match: json.loads(f'"{match[1]}"') if match[1] else match[0], stored)
    return line(decoded)


def readable_key(key: str) -> str:
    """A failed item's key is stored as ASCII JSON if it is a list or a dict, and otherwise as it is."""
    return readable_json(key) if key.removeprefix("(repeated) ").startswith(("[", "{")) else key


def describe(error: BaseException) -> str:
    """Describe an error in one line. For an exception group, the line also names the first errors inside it."""
    inner = [_summary(each) for each in islice(_leaves(error), 3) if each is not error]
    return line(f"{_summary(error)}: {'; '.join(inner)}" if inner else _summary(error))


def trace(error: BaseException) -> str:
    """The traceback, without local variables."""
    whole = TracebackException.from_exception(error)
    waiting = [whole]
    while waiting:
        # Messages are cut first: format() would split each into lines, and a long one would push the frames out.
        each = waiting.pop()
        message = [block(part, 4000) for part in each.format_exception_only()]
        each.format_exception_only = lambda message=message, **options: message  # type: ignore[method-assign,assignment,misc,unused-ignore]
        waiting += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
    return block("".join(whole.format()))


def _summary(error: BaseException) -> str:
    try:
        message = block(str(error).strip(), 2000)
    except Exception:
        message = "(its message could not be read)"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _leaves(error: BaseException) -> Iterator[BaseException]:
    waiting = [error]
    while waiting:
        if isinstance(each := waiting.pop(), BaseExceptionGroup):
            waiting += reversed(each.exceptions)
        else:
            yield each


def _clean(text: str, limit: int, unsafe: re.Pattern[str]) -> str:
    secrets, half = _secrets(), (limit - 5) // 2

    def safe(part: str) -> str:
        for secret in secrets:
            part = part.replace(secret, "[hidden]")
        return unsafe.sub(lambda match: ascii(match[0])[1:-1], part)

    # Only the two ends of a huge text are read. Their inner edges are dropped, as half a secret may stand there.
    edge = max(map(len, secrets), default=1)
    if len(text) > 2 * (reach := limit + 2 * edge):
        return f"{safe(text[:reach])[:-edge][:half]} ... {safe(text[-reach:])[edge:][-half:]}"
    text = safe(text)
    return f"{text[:half]} ... {text[-half:]}" if len(text) > limit else text


def _secrets() -> list[str]:
    given = conf.get()
    urls = [url for url in (given.WEBHOOK_URL, given.PING_URL) if url]
    # HTTP libraries often quote the path alone, and that is where the key is.
    parts = [part for url in urls for part in urlsplit(url)[2:4]]
    return urls + [secret for secret in (*parts, given.PROBE_TOKEN) if len(secret) >= 8]


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
