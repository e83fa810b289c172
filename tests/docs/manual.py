"""The README and the pages under docs/, read as Markdown."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def text(page):
    return (ROOT / page).read_text()


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(text(page))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def links(page):
    targets = (each.attrs.get("href") or each.attrs.get("src") for each in _inline(page))
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = (tokens[at + 1].content for at, one in enumerate(tokens) if one.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def spans(page):
    return [each.content for each in _inline(page) if each.type == "code_inline"]


def blocks(page, language):
    return [each.content for each in _tokens(page) if each.info == language]


def shell_lines(page):
    """Each command of its `sh` blocks, without its comment."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [re.sub(r"\s+# .*", "", line) for line in lines if line]


def stated_defaults(page):
    """From tables headed `name | Default`: each name's default, where it is one literal value."""
    stated = {}
    for table in re.findall(r"^\| \w+ \| Default \|.*\n\|.*\n((?:\|.*\n)+)", text(page), re.M):
        for row in table.splitlines():
            names, defaults = (cell.strip().split(", ") for cell in row.split("|")[1:3])
            if len(defaults) in (1, len(names)) and ";" not in defaults[0]:
                for name, default in zip(names, defaults * len(names), strict=False):
                    if re.fullmatch(r"`[^`]+`|\d+|none", default):
                        stated[name.strip("`")] = default.strip("`")
    return stated
