"""Where the user has told pip or uv to look for packages."""

import ast
import os
import re
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from ortpatch import process

PIP = (sys.executable, "-P", "-m", "pip")
AUDIBLE = {"PIP_QUIET": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}  # A quiet pip prints no answers.
# pip ignores a variable that is empty, and reads a blank one as an empty list, which overrides its files.
# These are for the user's own projects, and must not bind our tools or add packages to them.
UNBOUND = dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "PIP_REQUIREMENT"], " ")
NO_OTHER_PLACES = dict.fromkeys(["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"], " ")
_PLACES = "index-url|extra-index-url|find-links|no-index"


def of_pip() -> dict[str, list[str]]:
    """The settings that decide where `pip download` looks, without credentials."""
    listing = process.check([*PIP, "config", "list"], "pip cannot read its settings.", env=AUDIBLE)
    found = {}
    for section in ("global", "download", ":env:"):  # Each overrides the one before.
        for name, value in re.findall(rf"(?m)^{section}\.({_PLACES})=(.{{3,}})", listing):
            found[name] = [_place(word) for word in ast.literal_eval(value).split()]
    if "find-links" not in found:
        found.pop("no-index", None)  # It can then only prevent a download, and never changes one.
    return found


def _place(word: str) -> str:
    """A relative path means another place in each working folder."""
    return str(Path(word).absolute()) if "://" not in word and Path(word).exists() else word


def of_uv() -> str | None:
    url = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    files = [Path("uv.toml"), Path("/etc/uv/uv.toml")]
    with suppress(RuntimeError):  # The user has no home.
        files.insert(1, platformdirs.user_config_path("uv") / "uv.toml")
    for file in files:
        with suppress(OSError, tomllib.TOMLDecodeError):
            settings: dict[str, Any] = tomllib.loads(file.read_text())
            defaults = (index.get("url") for index in settings.get("index", []) if index.get("default"))
            url = url or next(defaults, None) or settings.get("index-url")
    return url
