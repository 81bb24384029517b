"""Finds what a shell would have changed in a line that was pasted from a crontab."""

import re
import shlex

_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""", re.S)
_PIECE = re.compile(r"""'[^']*'|\\.|"(?P<quoted>(?:\\.|[^"\\])*)"|(?P<bare>.)""", re.S)


def without_comment(line: str) -> str:
    return line[: next((word.start() for word in _WORD.finditer(line) if word[0].startswith("#")), None)]


def warning(line: str, arguments: tuple[object, ...]) -> tuple[str, str] | None:
    """The message and the hint of a check. The line is still passed on as it is, which may be what was meant."""
    kept = without_comment(line)
    faults, written = [], []
    for word in _WORD.findall(kept):
        plain = "".join(shlex.split(word))
        if code := _in_python(word, plain):
            faults.append(word)
        written.append(code or repr(plain))
    if kept != line:
        faults.append(line[len(kept) :])
    if not faults:
        return None
    call = ", ".join([*written, *map(repr, arguments)])
    return (
        f"no shell reads {' or '.join(faults)}, so the command gets it as it is written.",
        f"Write run_command({call}). If it is meant as written, put it in single quotes.",
    )


def _in_python(word: str, plain: str) -> str:
    """Code that gives what a shell would make of the word. Empty if a shell would leave it alone."""
    pieces = list(_PIECE.finditer(word))
    quoted = " ".join(re.sub(r"\\.", "", piece["quoted"] or "") for piece in pieces)
    bare = "".join(piece["bare"] or " " for piece in pieces)
    if re.search(r"`|\$\(", quoted):
        return f"<what the shell made of {word}, worked out in Python>"
    code = f"os.path.expandvars({plain!r})" if re.search(r"\$[\w{]", quoted) else ""
    if re.match(r"~[\w.-]*(/|$)", bare):
        code = f"os.path.expanduser({code or repr(plain)})"
    # An option's value or a URL matches no file, so a shell passes it on too.
    if "*" in bare and not re.search(r"^-|://", plain):
        code = f"*glob.glob({code or repr(plain)})"
    return code
