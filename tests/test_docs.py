"""The manual names only what exists: pages, headings, pictures, commands, flags and settings."""

import re
from contextlib import redirect_stdout, suppress
from functools import cache
from io import StringIO
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from jupyter_server import serverapp
from markdown_it import MarkdownIt
from typer.main import get_command

from aliquot.cli.files.commands import COMMANDS as FILE_TOOLS
from aliquot.cli.main import application
from aliquot.model.config import load_config

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
ALIQUOT = get_command(application())

# Where a shell takes `aliquot` for a program, up to the end of that command.
INVOCATION = re.compile(r"(?:^|\$ |\$\(|: |# |[`']|-- |&& )aliquot (?=([^\n`#)]*))", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = (found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each relative link and picture."""
    for token in tokens(page):
        url = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        if not url.scheme and (url.path or url.fragment):
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def invocations(page):
    for token in tokens(page):
        if token.type in ("fence", "code_inline"):
            yield from INVOCATION.findall(token.content.replace("\\\n", " "))


def options_of(command):
    """Each spelling, and whether a value follows it."""
    known = {"--help": False}
    for option in command.params:
        if option.param_type_name == "option":
            known |= dict.fromkeys([*option.opts, *option.secondary_opts], not option.is_flag)
    if command.context_settings.get("ignore_unknown_options"):  # They go to Jupyter.
        known |= {f"--{name}": True for name in serverapp.aliases}
        known |= {f"--{name}": False for name in serverapp.flags}
    return known


def unknown_to_file_tool(name, words):
    with redirect_stdout(StringIO()) as text, suppress(SystemExit):
        FILE_TOOLS[name](["--help"])
    known = re.findall(r"(?<!\w)--?\w[\w-]*", text.getvalue())
    flags = (re.sub(r"^(-\w)\d+$", r"\1", word) for word in words if word.startswith("-"))
    return [flag for flag in flags if flag not in known]


def unknown_words(invocation):
    """The commands and flags that do not exist. It may be a synopsis, with brackets and dots."""
    words = re.sub(r"[][]|\.\.\.", "", invocation).split()
    command, unknown = ALIQUOT, []
    while words and (word := words.pop(0)) != "--":
        if word.startswith("-"):
            takes_value = options_of(command).get(word.partition("=")[0])
            if takes_value is None:
                unknown.append(word)
            elif takes_value and "=" not in word:
                del words[:1]
        elif hasattr(command, "commands"):
            if word not in command.commands:
                return [*unknown, word]
            if command.name == "fs":
                return unknown + unknown_to_file_tool(word, words)
            command = command.commands[word]
        elif command.name == "ssh":  # What follows the session is OpenSSH's.
            break
    return unknown


@each_page
def test_links_lead_to_files_and_headings(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {target for target, _ in links(index)} == {index}


def test_every_picture_is_shown():
    shown = {target for page in PAGES for target, _ in links(page)}
    assert set((DOCS / "images").iterdir()) - shown == set()


@each_page
def test_commands_and_flags_exist(page):
    wrong = {each: unknown for each in invocations(page) if (unknown := unknown_words(each))}
    assert wrong == {}


@pytest.mark.parametrize(
    ("example", "unknown"),
    [
        ("aliquot launch --gpu 1", ["launch"]),
        ("aliquot vfolder make data", ["make"]),
        ("id=$(aliquot run --gpus 1 \\\n  --detached -- train --seed 1)", ["--gpus", "--detached"]),
        ("aliquot fs du -d1 --depth 1 data", ["--depth"]),
        ("aliquot serve --certfile a.pem --key a.key", ["--key"]),
    ],
)
def test_a_wrong_command_or_flag_is_found(example, unknown, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```sh\n{example}\n```\n")
    assert [unknown_words(each) for each in invocations(page)] == [unknown]


def test_every_toml_example_is_a_valid_configuration(tmp_path):
    examples = [
        (page, token) for page in PAGES for token in tokens(page) if token.info.strip() == "toml"
    ]
    assert examples
    for page, token in examples:
        file = tmp_path / f"{page.stem}-line-{token.map[0] + 1}.toml"  # An error names its file.
        file.write_text(token.content)
        load_config(file)
