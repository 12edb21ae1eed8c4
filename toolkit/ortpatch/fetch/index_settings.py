"""Which package index the user has set, for pip or for uv."""

import configparser
import os
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs


def of_pip() -> str | None:
    """Read here, as asking pip takes half a second."""
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    chosen = os.environ.get("PIP_CONFIG_FILE")
    folders = ("/etc/xdg/pip", "/etc", Path.home() / ".pip", platformdirs.user_config_path("pip"), sys.prefix)
    files = [*(Path(folder, "pip.conf") for folder in folders), Path(chosen or os.devnull)]
    with suppress(configparser.Error, UnicodeError):  # pip reports it when it runs.
        settings.read([] if chosen == os.devnull else files)
    return os.environ.get("PIP_INDEX_URL") or settings.get("global", "index-url", fallback=None)


def of_uv() -> str | None:
    url = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    for file in (Path("uv.toml"), platformdirs.user_config_path("uv") / "uv.toml", Path("/etc/uv/uv.toml")):
        with suppress(OSError, tomllib.TOMLDecodeError):
            settings: dict[str, Any] = tomllib.loads(file.read_text())
            defaults = (index.get("url") for index in settings.get("index", []) if index.get("default"))
            url = url or next(defaults, None) or settings.get("index-url")
    return url
