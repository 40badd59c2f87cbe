"""Every example in the README and the manual runs: Python blocks, and `condrift` commands."""

import pkgutil
import re
import shlex
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import condrift
from tests.helpers import run_command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
API_PAGE = ROOT / "docs" / "api.md"
BLOCK = re.compile(r"^```(python|sh|bash|shell|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def parse_commands(block):
    """Yield the arguments of each `condrift` command in a shell block."""
    for line in block.replace("\\\n", " ").splitlines():
        for command in line.removeprefix("$ ").split("&&"):
            if match := re.match(r"\s*(?:\S*/)?(?:python3? -m )?condrift (.*)", command):
                yield shlex.split(re.split(r" [|>] ", match[1])[0], comments=True)


def get_page_name(page):
    return str(page.relative_to(ROOT))


def test_parse_commands_handles_prompts_pipes_and_continuations():
    block = "pip install . && .venv/bin/condrift demo  # hm\n$ condrift a \\\n --b 'c d' | jq\nls\n"
    assert list(parse_commands(block)) == [["demo"], ["a", "--b", "c d"]]


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    """Run the blocks of `page` in order, in a directory that contains the demo's costs.csv."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    request.addfinalizer(lambda: pyplot.close("all"))
    assert run_command(["demo", "--write", "costs.csv"]) == 0
    page_text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for block in BLOCK.finditer(page_text):
        if block[1] == "python":
            padding = "\n" * page_text.count(
                "\n", 0, block.start(2)
            )  # keeps the page's line numbers
            exec(compile(padding + block[2], page, "exec"), namespace)
        else:
            for arguments in parse_commands(block[2]):
                assert run_command(arguments) == 0, f"condrift {shlex.join(arguments)}"


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    link_targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in link_targets if not (page.parent / target).exists()] == []


def test_api_page_mentions_every_exported_name():
    page_text = API_PAGE.read_text(encoding="utf-8")
    assert [name for name in condrift.__all__ if not re.search(rf"\b{name}\b", page_text)] == []


@pytest.mark.parametrize("name", condrift.__all__)
def test_exported_name_resolves(name):
    assert getattr(condrift, name).__name__ == name


def test_classes_and_functions_in_the_api_tables_are_importable():
    """Check the result types in table headers, and the calls in tables of calls or results."""
    qualified_names = []
    for section in API_PAGE.read_text(encoding="utf-8").split("\n## "):
        module_match = re.search(r"^In `(condrift[\w.]*)`", section, re.MULTILINE)
        names = re.findall(r"^\| `([A-Z]\w+)` (?:field|attribute|method)", section, re.MULTILINE)
        for table in re.findall(r"^\| (?:Call|Result) \|.*\n((?:\|.*\n)+)", section, re.MULTILINE):
            names += re.findall(r"^\| `([\w.]+)", table, re.MULTILINE)
        prefix = module_match[1] if module_match else "condrift"
        qualified_names += [
            name if name.startswith("condrift.") else f"{prefix}.{name}" for name in names
        ]
    assert {"condrift.CDDResult", "condrift.mmd_test"} <= set(qualified_names)
    assert [
        qualified_name
        for qualified_name in qualified_names
        if not callable(pkgutil.resolve_name(qualified_name))
    ] == []
