"""The architecture page describes the code as it is."""

import re
import tomllib

from tests.adoption.manual import PAGES
from tests.support.processes import ROOT

PAGE = PAGES["architecture.md"]


def first_column(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [re.findall(r"`(.+?)`", cell) for cell in re.findall(r"^\| (`.+?) \|", section, re.M)]


def test_the_files_that_it_names_exist():
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE))
    assert named and [name for name in named if not (ROOT / "maintenance" / name).exists()] == []


def test_its_layers_are_those_that_import_linter_holds():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    assert first_column("Layers") == [layer.split(" | ") for layer in contract["layers"]]
