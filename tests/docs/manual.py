"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("skills/*/SKILL.md")]

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        return [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


BLOCKS = [
    Block(page.name, text.count("\n", 0, found.start()) + 2, found[1], dedent(found[2]))
    for page in PAGES
    for text in [page.read_text()]
    for found in _FENCED.finditer(text)
]


def blocks(language, page=None):
    return [block for block in BLOCKS if block.language == language and page in (None, block.page)]


def prose(page):
    return _FENCED.sub("", page.read_text())
