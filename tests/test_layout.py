"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
SOURCES = {path.relative_to(CHECKOUT): ast.parse(path.read_bytes()) for path in CHECKOUT.glob("synth/**/*.py")}


def test_test_directories_mirror_the_source():
    directories = {path.parent.relative_to(CHECKOUT / "tests") for path in CHECKOUT.glob("tests/**/test_*.py")}
    assert [directory for directory in directories if not (CHECKOUT / "synth" / directory).is_dir()] == []


def test_only_commands_mention_flags():
    def list_string_literals(source):
        docstrings = {node.value for node in ast.walk(source) if isinstance(node, ast.Expr)}
        constants = (node for node in ast.walk(source) if isinstance(node, ast.Constant) and node not in docstrings)
        return [node.value for node in constants if isinstance(node.value, str)]

    library = {path: list_string_literals(source) for path, source in SOURCES.items() if path.parts[1] != "commands"}
    assert [(str(path), text) for path in library for text in library[path] if re.search(r"(^|\s)--[a-z]", text)] == []


def test_tests_and_benchmarks_do_not_import_each_other():
    for importer, imported in (("tests", "benchmarks"), ("benchmarks", "tests")):
        pattern = re.compile(rf"^\s*(from|import) {imported}\b", re.MULTILINE)
        assert [path for path in CHECKOUT.glob(f"{importer}/**/*.py") if pattern.search(path.read_text("utf-8"))] == []
