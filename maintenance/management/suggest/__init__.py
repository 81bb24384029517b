"""The verb `suggest`, which prints a maintenance_tasks.py for this site. It only reads."""

import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings

from maintenance import text
from maintenance.management.suggest import lines
from maintenance.management.suggest.declared import Declared
from maintenance.management.suggest.lines import Suggestion
from maintenance.management.suggest.tables import Tables
from maintenance.management.terminal import Exit, Terminal

_WIDTH = 118


def suggest(terminal: Terminal, options: dict[str, Any]) -> Exit:
    declared, tables = Declared(), Tables()
    found = [*lines.for_known_apps(declared, tables), *lines.for_large_tables(declared, tables)]
    file, app_to_install = _destination()
    where = f"Add this to {file}." + (f' Add "{app_to_install}" to INSTALLED_APPS too.' if app_to_install else "")
    source = list(_source(found, where, tables.notes))
    suggestions = [asdict(each) for each in found]
    terminal.data({"file": file, "source": "\n".join(source) + "\n", "suggestions": suggestions, "notes": tables.notes})
    for line in source:
        terminal.say(line)
    if declared.skipped:
        terminal.warn(f"Left out, because these tasks cover it: {', '.join(sorted(declared.skipped))}.")
    if found and not terminal.interactive and not terminal.as_json and options["verbosity"]:
        terminal.warn(where)  # Someone who redirects the output does not see its first lines.
    return Exit.FINE


def _source(found: list[Suggestion], where: str, notes: list[str]) -> Iterator[str]:
    if not found:
        yield "# `manage.py maintenance suggest` found nothing to add."
    else:
        yield "# Suggested by `manage.py maintenance suggest`."
        if not all(each.live for each in found):
            yield "# A call that is commented out is your decision. Check what it does, and then uncomment it."
        yield f"# {text.line(where)}"
    for note in notes:
        yield from _comment(note)
    # The commented calls' imports are live too, so that uncommenting a call is all that it takes.
    imports = {name for each in found for name in each.imports}
    if imports:
        yield ""
    for module in sorted({name.rpartition(".")[0] for name in imports}):
        names = sorted(name.rpartition(".")[2] for name in imports if name.rpartition(".")[0] == module)
        yield f"from {module} import {', '.join(names)}"
    for each in sorted(found, key=lambda each: not each.live):
        yield ""
        yield from _comment(each.about)
        yield from (line if each.live else f"# {line}" for line in each.code.splitlines())


def _comment(words: str) -> list[str]:
    """Line breaks are escaped first, so that no name or error message can end the comment."""
    return [f"# {line}" for line in textwrap.wrap(text.line(words), _WIDTH, break_long_words=False)]


def _destination() -> tuple[str, str]:
    """Return the file that the tasks should go into, and the package that must be installed for it, if any."""
    project = str(getattr(settings, "ROOT_URLCONF", None) or settings.SETTINGS_MODULE or "").partition(".")[0]
    project_folder = next(map(Path, getattr(sys.modules.get(project), "__path__", ())), None)
    root = Path(getattr(settings, "BASE_DIR", None) or (project_folder.parent if project_folder else ".")).resolve()
    own = {
        app.name: folder
        for app in apps.get_app_configs()
        if (folder := Path(app.path).resolve()).is_relative_to(root)
        and app.name != "maintenance"
        and not {"site-packages", "dist-packages"}.intersection(folder.relative_to(root).parts)
    }
    with_tasks = [name for name in own if f"{name}.maintenance_tasks" in sys.modules]
    if chosen := next((name for name in (*with_tasks, project, *own) if name in own), None):
        return _file_in(own[chosen]), ""
    if project_folder:
        return _file_in(project_folder.resolve()), "" if apps.is_installed(project) else project
    return "maintenance_tasks.py in any installed app", ""


def _file_in(folder: Path) -> str:
    # A file would be hidden by a package of the same name.
    is_package = (folder / "maintenance_tasks" / "__init__.py").is_file()
    path = folder / ("maintenance_tasks/__init__.py" if is_package else "maintenance_tasks.py")
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
