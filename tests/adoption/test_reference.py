"""The manual lists everything that the package offers."""

import argparse
import inspect
import re
import tomllib
from dataclasses import fields, is_dataclass

import pytest
from django.core.management import load_command_class
from django.utils.module_loading import import_string

import maintenance
from maintenance import (
    Batch,
    Expect,
    Feed,
    Purge,
    Reason,
    Result,
    RunContext,
    Status,
    channels,
    contrib,
    signals,
    testing,
)
from maintenance.models import Control, FailedItem, TaskState
from tests.adoption.manual import PAGES, headings
from tests.support import internals
from tests.support.processes import ROOT


def public(kind):
    return [name for name in vars(kind) if not name.startswith("_")]


def verbs_and_flags():
    verbs = argparse.ArgumentParser()
    load_command_class("maintenance", "maintenance").add_arguments(verbs)
    (choice,) = [action for action in verbs._actions if action.dest == "verb"]
    shown = [action for verb in choice.choices.values() for action in verb._actions if action.help != argparse.SUPPRESS]
    return {*choice.choices, *(flag for action in shown if action.dest != "help" for flag in action.option_strings)}


def check_ids():
    source = "".join(path.read_text() for path in (ROOT / "maintenance").rglob("*.py"))
    return set(re.findall(r"maintenance\.([EW]\d+)", source))


def without_a_row(page, names):
    """The names that stand in the first cell of no table row."""
    cells = " ".join(re.findall(r"^\| ([^|]+)\|", PAGES[page], re.M))
    assert names
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` (]", cells)]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("tasks.md", ["name", *internals.OPTIONS, *public(RunContext), *Status]),
        ("ready-made-tasks.md", contrib.__all__),
        ("batches.md", {*internals.LIMITS, *public(Batch), *public(Feed)}),
        ("purges.md", {*public(Purge)} - {"process_page"}),
        ("settings.md", [*internals.SETTINGS, *(f'"{mode}"' for mode in internals.MODES)]),
        ("settings.md", check_ids()),
        ("command.md", verbs_and_flags()),
        ("how-to-test-your-tasks.md", testing.__all__),
        ("monitoring.md", [field.name for field in fields(Expect)]),
        ("monitoring.md", {*public(signals)} - {"Signal"}),
        ("monitoring.md", [f"maintenance.channels.{name}" for name in channels.__all__]),
        ("architecture.md", [model.__name__ for model in Control._meta.app_config.get_models()]),
    ],
)
def test_each_name_has_a_row(page, names):
    assert without_a_row(page, names) == []


def test_each_metric_and_each_problem_has_a_row(database, client, settings):
    settings.MAINTENANCE = {"PROBE_TOKEN": "t0ken"}
    metrics = client.get("/probes/metrics/", headers={"Authorization": "Bearer t0ken"}).text
    names = re.findall(r"# TYPE (\w+)", metrics)
    assert without_a_row("monitoring.md", [name.removeprefix("maintenance_") for name in names]) == []
    assert without_a_row("monitoring.md", {*re.findall(r'health="(\w+)"', metrics)}) == []


def test_each_field_of_a_result_and_each_permission_is_named():
    permissions = [code for model in (TaskState, FailedItem) for code, _ in model._meta.permissions]
    names = [*(field.name for field in fields(Result)), *permissions]
    assert [name for name in names if not re.search(rf"`@?{name}\b", "".join(PAGES.values()))] == []


def test_the_table_of_results_has_every_reason():
    table = PAGES["tasks.md"].split("| `status` | `reason` |")[1]
    assert [reason for reason in Reason if f"`{reason}`" not in table] == []


@pytest.mark.parametrize("module", [maintenance, contrib, testing])
def test_each_export_is_listed_with_its_signature(module):
    section = PAGES["public-names.md"].split(f"## {module.__name__}\n")[1].split("\n## ")[0]
    listed = dict(re.findall(r"`(\w+)(.*?)`", " ".join(re.findall(r"^\| (`.+?) \|", section, re.M))))
    assert {*listed} == {*module.__all__}
    for name, shown in listed.items():
        exported = getattr(module, name)
        # The decorator's first parameter is what it decorates.
        if name != "task" and (inspect.isfunction(exported) or is_dataclass(exported)):
            assert shown == signature(exported), name


@pytest.mark.parametrize("path", ["maintenance.migration.RequireFinished", "maintenance.admin.register"])
def test_the_other_callables_are_listed_with_their_signatures(path):
    assert f"| `{path}{signature(import_string(path))}` |" in PAGES["public-names.md"]


def signature(function):
    """As the manual writes it: with defaults, and without types."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare)).replace("'", '"')


def test_the_changelog_starts_with_this_release():
    assert headings("changelog.md")[1] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
