"""Checks that every user-facing call has a benchmark case. No benchmark runs here."""

import re
from importlib import import_module
from pathlib import Path

import click

from roadword.harness import bench
from roadword.harness.bench.commands import cases
from roadword.harness.cli.bench import CASES
from roadword.node.cli.main import main

DOCS = Path(__file__).parents[3] / "docs"
LINES = [line.partition(" & ")[0] for line in cases.SCALED_CASES + cases.FIXED_CASES]


def iter_leaf_commands(command, words=()):
    if not isinstance(command, click.Group):
        yield " ".join(words), command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from iter_leaf_commands(command.get_command(context, name), (*words, name))


def test_every_command_is_timed_with_options_that_it_has():
    for name, command in iter_leaf_commands(main):
        lines = [line for line in LINES if f"{line} ".startswith(f"{name} ")]
        assert lines or name == "bench", f"add `{name}` to {cases.__name__}"
        options = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for line in lines for word in line.split() if word.startswith("-")} <= options, name


def test_every_documented_request_is_timed():
    documented = set(re.findall(r"^\| `([A-Z]+) (/[\w/]+)", (DOCS / "api.md").read_text(), re.MULTILINE))
    timed = set(re.findall(r"^([A-Z]+) {\w+}(/[\w/]+)", "\n".join(LINES), re.MULTILINE))
    assert documented == timed


def test_every_name_that_the_docs_import_is_used_by_a_case():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    imported = ", ".join(re.findall(r"^from roadword\S+ import (.+)", manual, re.MULTILINE)).split(", ")
    source = "".join(file.read_text() for file in Path(bench.__file__).parent.rglob("*.py"))
    assert len(imported) > 10
    assert set(imported) - set(re.findall(r"\w+", source)) == set()


def test_every_case_module_has_a_run_function():
    assert all(hasattr(import_module(f"{bench.__name__}.{case}"), "run") for case in CASES)
