"""Splits the string given to run_command() into words, and finds what only cron or a shell could interpret.

Nothing is expanded here. The web server has another user, environment and working directory than the crontab had, so
`~`, `$TARGET` or `*.csv` could name other files than they did there.
"""

import re
from typing import NamedTuple

_QUOTED_OR_ESCAPED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_WORD = re.compile(rf"(?:{_QUOTED_OR_ESCAPED}|[^ \t\r\n])+", re.S)
_PIECE = re.compile(rf"{_QUOTED_OR_ESCAPED}|.", re.S)

ADVICE = (
    "Work out the value in Python, and pass it as a separate argument of run_command. "
    "Separate arguments reach the command exactly as they are."
)


class Line(NamedTuple):
    words: list[str]
    operator: str  # The first unquoted character that redirects, chains or substitutes, such as ">".
    problem: str  # Says which other part cron or a shell would have changed, if any.


def parse(line: str) -> Line:
    words, operator, problem = [], "", ""
    for word in _WORD.findall(line):
        if word.startswith("#"):
            # To drop the rest could widen what the command does, if "#old" was meant as an argument.
            problem = problem or f"{word} starts a comment in a shell. If it is a comment, remove it"
            break
        pieces = _PIECE.findall(word)
        unquoted = "".join(piece if len(piece) == 1 else " " for piece in pieces)
        if re.search(r"""['"\\]""", unquoted):
            raise ValueError(f"No closing quotation, or a stray backslash, in {word}.")
        if not operator and (found := re.search(r"[<>|&;$`]", unquoted)):
            operator = found[0]
        if not problem and (meaning := _special_meaning(pieces, unquoted)):
            problem = f"{word} {meaning}"
        words.append("".join(map(_unquote, pieces)))
    return Line(words, operator, problem)


def _special_meaning(pieces: list[str], unquoted: str) -> str:
    """Say what cron or a shell would do to one word. `unquoted` is the word with its quoted parts blanked out."""
    double_quoted = " ".join(re.sub(r"\\.", " ", piece) for piece in pieces if piece.startswith('"'))
    if re.search(r"`|\$[\w{(\[@*#?$!-]", double_quoted):
        return "has a variable or a command that only a shell would substitute"
    if "%" in unquoted:
        return "has a %, at which cron would end the command"
    if any(piece[0] in "'\"" and r"\%" in piece for piece in pieces):
        return r"has \%, from which only cron would remove the backslash"
    if re.match(r"~|\w+=(.*:)?~", unquoted):
        return "has a ~, which only a shell would turn into a home directory"
    if re.search(r"\{.*(,|\.\.).*\}", unquoted):
        return "has braces, which some shells would expand"
    # An option or a URL matches no file, so a shell passes it on unchanged too.
    if re.search(r"[*?]|\[.+\]", unquoted) and not re.search(r"^-|://", unquoted):
        return "is a pattern that only a shell would match against files"
    return ""


def _unquote(piece: str) -> str:
    if piece.startswith("'"):
        return piece[1:-1]
    if piece.startswith('"'):
        return re.sub(r'\\([$`"\\])', r"\1", piece[1:-1])
    return piece[-1]
