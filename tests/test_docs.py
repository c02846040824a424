import doctest
import re
from importlib import import_module

import pytest

from docs.examples import DOCS, PAGES, run_page

SOURCES = sorted(path.relative_to(DOCS.parent) for path in DOCS.parent.glob("synth/**/*.py"))
MODULES_WITH_DOCTESTS = [
    ".".join(path.with_suffix("").parts) for path in SOURCES if ">>> " in (DOCS.parent / path).read_text("utf-8")
]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(sh|python)", page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_manual_examples_run(page, tmp_path):
    run_page(page, tmp_path)  # raises if one fails


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", *PAGES], ids=lambda page: page.name)
def test_link_targets_exist(page):
    links = re.findall(r"(?:\]\(|src=\")(?!https?:)([^)#\"]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("module", MODULES_WITH_DOCTESTS)
def test_doctests_pass(module):
    failure_count, _ = doctest.testmod(import_module(module))
    assert not failure_count
