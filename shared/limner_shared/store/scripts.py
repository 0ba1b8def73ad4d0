"""Loads the Lua. A line `--uses: a b` puts lib/a.lua and lib/b.lua in front of a file, each once."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_LUA = Path(__file__).with_name("lua")
_USES = re.compile(r"^--uses: (.+)$", re.MULTILINE)
_FLAGS = re.compile(r"\A#!lua.*")


class Script(NamedTuple):
    sha: str
    source: str


def assemble(body: str) -> Script:
    parts: dict[str, str] = {}

    def include(text: str) -> None:
        for name in " ".join(_USES.findall(text)).split():
            if name not in parts:
                library = (_LUA / "lib" / f"{name}.lua").read_text(encoding="utf-8")
                include(library)
                parts[name] = library

    include(body)
    # Redis reads a script's flags only from its first line.
    flags = _FLAGS.findall(body)
    source = "\n".join([*flags, *parts.values(), _FLAGS.sub("", body)])
    return Script(hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source)


@cache
def script(name: str) -> Script:
    return assemble((_LUA / f"{name}.lua").read_text(encoding="utf-8"))
