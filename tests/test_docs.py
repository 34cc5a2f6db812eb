"""The docs' links, commands, settings, paths and Python names are real."""

import ast
import importlib
import re
import shlex
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from delta_world.cli.main import build_parser
from delta_world.cli.options import COMMANDS
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *DOCS, ROOT / "helm" / "README.md"]
PARSER = build_parser()
PACKAGE = ROOT / "src" / "delta_world"
FILE_SUFFIXES = (".json", ".pt", ".py")
TO_BE_WRITTEN = {"algorithms/dynamic.py", "src/delta_world/tasks/families/erasure.py"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page, after=None):
    """The inline tokens of a page, or of only its blocks of one type."""
    pairs = zip(blocks(page), blocks(page)[1:], strict=False)
    return [block.children for opening, block in pairs if block.children and after in (None, opening.type)]


def links(page, after=None):
    targets = (token.attrGet("href") or token.attrGet("src") for span in spans(page, after) for token in span)
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = ("".join(token.content for token in span) for span in spans(page, "heading_open"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def commands(page):
    """The arguments of each `delta-world` command. Those within a sentence may be fragments, and are left out."""
    code = [block.content for block in blocks(page) if block.type in ("fence", "code_block") and block.info != "text"]
    inline = [first.content for first, *_ in spans(page) if first.type == "code_inline"]
    lines = "\n".join([*code, *(text for text in inline if len(text.split()) > 2)]).replace("\\\n", " ")
    found = re.findall(r"(?:^|[|&]) *(?:\w+=\S+ +)*(?:scripts/)?delta-world +([^|&\n]+)", lines, re.MULTILINE)
    return [shlex.split(command, comments=True) for command in found]


def inline_code(page):
    return [token.content for span in spans(page) for token in span if token.type == "code_inline"]


def python_blocks(page):
    return [block.content for block in blocks(page) if block.type == "fence" and block.info == "python"]


def is_setting(override):
    name = override.partition("=")[0]
    return any(name == key.name or name.startswith(f"{key.name}.") for key in KEYS)


@each_page
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


@each_page
def test_every_command_parses_and_names_real_settings(page):
    parsed = [PARSER.parse_args(arguments) for arguments in commands(page)]
    assert [given for command in parsed for given in getattr(command, "overrides", ()) if not is_setting(given)] == []


@each_page
def test_every_setting_in_a_sentence_exists(page):
    sections = "|".join({key.name.partition(".")[0] for key in KEYS})
    named = [text for text in inline_code(page) if re.fullmatch(rf"({sections})\.[\w.]+(=\S*)?", text)]
    values = inline_code(ROOT / "helm" / "README.md")
    others = [text for text in named if not text.endswith(FILE_SUFFIXES) and text.partition("=")[0] not in values]
    assert [text for text in others if not is_setting(text)] == []


@each_page
def test_every_path_of_the_source_exists(page):
    paths = [text for text in inline_code(page) if re.fullmatch(r"\w+/[\w/.-]*", text) and text not in TO_BE_WRITTEN]
    for folder in (ROOT, PACKAGE):
        ours = [path for path in paths if (folder / path.partition("/")[0]).is_dir() and not path.startswith("runs/")]
        assert [path for path in ours if not (folder / path).exists()] == []


@each_page
def test_every_import_of_an_example_works(page):
    imports = [node for code in python_blocks(page) for node in ast.parse(code).body if type(node) is ast.ImportFrom]
    names = [(node.module, name.name) for node in imports for name in node.names]
    assert [(module, name) for module, name in names if not hasattr(importlib.import_module(module), name)] == []


def test_the_example_algorithm_drops_groups_with_equal_rewards():
    [code], module = python_blocks(ROOT / "docs" / "development.md"), {}
    exec(code, module)
    algorithm = module["parse"]("grpo-dynamic", Settings())
    passed, failed = SimpleNamespace(reward=1.0), SimpleNamespace(reward=0.0)
    assert algorithm.advantages([passed, failed]) == [0.5, -0.5]
    assert algorithm.advantages([passed, passed]) == [None, None]


def test_the_readmes_tables_list_every_page():
    assert {ROOT / link.partition("#")[0] for link in links(README, "td_open")} >= set(DOCS)


def test_every_command_has_an_example():
    assert {arguments[0] for page in PAGES for arguments in commands(page)} == set(COMMANDS)
