"""Reading the manual: its pages, and their code blocks, command lines, links and headings."""

import itertools
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(path.relative_to(ROOT) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_MARKDOWN = MarkdownIt("commonmark").enable("table")
_COMMAND = re.compile(r"^ *(?:\w+=\S+ +|srun +)*((?:skillgate |python -m experiments\.).*)", re.M)


class Block(NamedTuple):
    line: int  # Of its opening fence.
    code: str


def blocks(page, *languages):
    fences = (token for token in _tokens(page) if token.type == "fence")
    return [Block(each.map[0] + 1, each.content) for each in fences if each.info in languages]


def commands_in(script):
    """The words of each line that runs the command or a launcher, up to any pipe or redirect."""
    lines = (shlex.split(x, comments=True) for x in _COMMAND.findall(script.replace("\\\n", " ")))
    return [list(itertools.takewhile(lambda word: word[:1] not in "|>&", each)) for each in lines]


def commands(page):
    return [words for block in blocks(page, "sh", "bash") for words in commands_in(block.code)]


def inline_code(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    return [x for token in _inline(page) if (x := token.attrGet("href") or token.attrGet("src"))]


def anchors(page):
    """Those that GitHub gives the page's headings."""
    pairs = itertools.pairwise(_tokens(page))
    titles = (text.content for opening, text in pairs if opening.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def _tokens(page):
    return _MARKDOWN.parse((ROOT / page).read_text(encoding="utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]
