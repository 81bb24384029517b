"""The manual lists everything that the package offers."""

import argparse
import inspect
import re
from dataclasses import fields

import pytest

import maintenance
from maintenance import (
    Batch,
    Expect,
    Reason,
    Result,
    RunContext,
    Status,
    channels,
    checks,
    conf,
    contrib,
    signals,
    testing,
)
from maintenance.declare import validate
from maintenance.management.commands.maintenance import VERBS, Command
from maintenance.models import Control, FailedItem, TaskState
from maintenance.rules.health import Health
from maintenance.watch import metrics, report
from tests.adoption.manual import PAGES
from tests.support.processes import ROOT


def public(kind):
    return [name for name in vars(kind) if not name.startswith("_")]


def flags():
    verbs = argparse.ArgumentParser()
    Command().add_arguments(verbs)
    (choice,) = [action for action in verbs._actions if action.dest == "verb"]
    shown = [action for verb in choice.choices.values() for action in verb._actions if action.help != argparse.SUPPRESS]
    return {flag for action in shown if action.dest != "help" for flag in action.option_strings}


def without_a_row(page, names):
    """The names that stand in the first cell of no table row."""
    cells = " ".join(re.findall(r"^\| ([^|]+)\|", PAGES[page], re.M))
    assert names
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` (]", cells)]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("tasks.md", ["name", *validate.OPTIONS, *public(RunContext), *Status, *contrib.__all__]),
        ("batches.md", {*validate.LIMITS, *public(Batch)} - {"items"}),
        ("settings.md", [*conf.PARSERS, *(f'"{mode}"' for mode in conf.MODES)]),
        ("settings.md", re.findall(r"maintenance\.[EW]\d+", inspect.getsource(checks))),
        ("command.md", [*VERBS, *flags()]),
        ("testing.md", testing.__all__),
        ("monitoring.md", {*Health} - {"ok", "new", "paused"}),
        ("monitoring.md", [field.name for field in fields(Expect)]),
        ("monitoring.md", {*public(signals)} - {"Signal"}),
        ("monitoring.md", [f"maintenance.channels.{name}" for name in channels.__all__]),
        ("architecture.md", [model.__name__ for model in Control._meta.app_config.get_models()]),
    ],
)
def test_each_name_has_a_row(page, names):
    assert without_a_row(page, names) == []


def test_each_metric_has_a_row(database):
    assert without_a_row("monitoring.md", re.findall(r"# TYPE (\w+)", metrics.render(report.build()))) == []


def test_each_export_reason_and_permission_is_named():
    permissions = [code for model in (TaskState, FailedItem) for code, _ in model._meta.permissions]
    names = [*maintenance.__all__, *Reason, *(field.name for field in fields(Result)), *permissions]
    assert [name for name in names if not re.search(rf"`@?{name}\b", "".join(PAGES.values()))] == []


def test_the_readme_lists_every_page():
    assert {*re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES["README.md"], re.M), "README.md"} == {*PAGES}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", PAGES[page]):
        path = folder / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target
