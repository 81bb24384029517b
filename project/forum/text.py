"""Text as people type it."""

import unicodedata

_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{WORD JOINER}\N{SOFT HYPHEN}"))


def member_name(typed: str) -> str:
    """One spelling for names that look the same, so that they are one member."""
    return " ".join(unicodedata.normalize("NFC", typed.translate(_INVISIBLE)).split())


def spreadsheet_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    start = unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).lstrip()  # NFKC folds the full-width signs
    return f"'{text}" if start.startswith(("=", "+", "-", "@")) else text
