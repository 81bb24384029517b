"""The commands that advice names. Each is whole, so that it works when it is pasted into a shell."""

import shlex
from collections.abc import Mapping

from django.utils.translation import gettext as _


def line(verb: str, *arguments: str) -> str:
    return f"python manage.py maintenance {shlex.join([verb, *arguments])}"


def quoted(verb: str, *arguments: str) -> str:
    """The command between backticks, which mark where it starts and ends. The admin sets it as code."""
    return f"`{line(verb, *arguments)}`"


def step(verb: str, *arguments: str) -> str:
    """The words that tell the reader to run the command, for use in the middle of a sentence."""
    return _("run %(command)s") % {"command": quoted(verb, *arguments)}


def on_own_page(advice: str, name: str, buttons: Mapping[str, object]) -> str:
    """Reword advice for a reader who has the named task or job in front of them, with these buttons for its verbs."""
    for verb, label in buttons.items():
        advice = advice.replace(step(verb, name), _("press “%(button)s”") % {"button": label})
    return advice.replace(step("status", name), _("look below"))
