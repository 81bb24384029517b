"""A reader can find each page, and each link leads somewhere."""

import re

import pytest

from tests.adoption.manual import PAGES, anchor, headings, prose
from tests.support.processes import ROOT


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for link in re.findall(r"\]\(([^)]*)\)", prose(page)):
        target, _, section = link.partition("#")
        path = folder / (target or page)
        assert path.exists(), link
        assert not section or section in map(anchor, headings(path.name)), link


def test_the_readme_lists_every_page_by_its_title():
    listed = {page: text for text, page in re.findall(r"^\| \[(.*?)\]\(docs/(.*?)\)", PAGES["README.md"], re.M)}
    assert {page: f"{anchor(text)}.md" for page, text in listed.items()} == {
        page: page for page in PAGES if page != "README.md"
    }


@pytest.mark.parametrize("page", sorted({*PAGES} - {"README.md"}))
def test_a_files_name_matches_its_title(page):
    assert f"{anchor(headings(page)[0])}.md" == page


def test_the_pages_that_the_source_names_exist():
    files = [path for folder in ("maintenance", "project", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    named = {page for path in files for page in re.findall(r"docs/([\w-]+\.md)", path.read_text())}
    assert named and named <= {*PAGES}
