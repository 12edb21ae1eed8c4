"""Locked packages from conda-forge, with no conda."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ortpatch.fetch import download
from ortpatch.fetch.index import Index
from ortpatch.support import platforms, process, progress
from ortpatch.support.errors import OrtpatchError, UnavailableError
from ortpatch.support.files import key_of, remove

CHANNEL = "conda-forge"
_RATTLER = (
    "py-rattler==0.30.0"
    " --hash=sha256:01f325df4a174af9f7ebdc286f2c8dcda71f9719d2c3a96c8d6768aa76714a6d"  # x86_64
    " --hash=sha256:30b3a85d4b722cf4337834ccc6d614484de10ae95cb84e00582531f09147ed0a"  # aarch64
)
# py-rattler is installed only when it is needed, so these run in a child process.
_PRINT_CHANNEL_URL = "print(rattler.Channel(sys.argv[2]).base_url)"
_EXTRACT = "import rattler.package_streaming; rattler.package_streaming.extract(*sys.argv[2:])"


def tools(index: Index, name: str, pins: Sequence[str], finish: Callable[[Path], object]) -> Path:
    """A cached folder with exactly these packages. A pin is `SUBDIR/FILE --hash=sha256:HASH`.

    They are only unpacked, so they must be packages that work in any folder, as NVIDIA's do.
    """

    def fill(folder: Path) -> None:
        if index.store.offline:
            raise UnavailableError(f"The cache lacks {name}.", "Run once without --offline.")
        rattler = index.tools("a reader of conda packages (py-rattler)", [_RATTLER])
        mirror = os.environ.get("ORTPATCH_CONDA_MIRROR") or index.remotes().conda
        channel = mirror or _run(rattler, _PRINT_CHANNEL_URL, CHANNEL).strip()
        with progress.step(f"Installing {name} from {CHANNEL}"):
            for pin in pins:
                path, _, sha256 = pin.partition(" --hash=sha256:")
                package = folder / Path(path).name
                _download(f"{channel.rstrip('/')}/{path}", package, sha256)
                _run(rattler, _EXTRACT, package, folder)
                remove(package)
                remove(folder / "info")  # Each package's own metadata.
        finish(folder)

    return index.store.entry("tools", platforms.this().keyed(key_of(list(pins))), fill)


def _download(url: str, package: Path, sha256: str) -> None:
    cure = (
        f"Check the network, or give the URL of a mirror of {CHANNEL} in ORTPATCH_CONDA_MIRROR, "
        "or as `remotes: conda` in the matrix file."
    )
    try:
        download.save(url, package, sha256)
    except OrtpatchError as error:
        raise UnavailableError(error.cause, cure) from None


def _run(rattler: Path, code: str, *arguments: str | Path) -> str:
    """Without -B, Python would write bytecode into rattler's cache entry, which then counts as damaged."""
    start = "import sys; sys.path.insert(0, sys.argv[1]); import rattler"
    command = [sys.executable, "-I", "-B", "-c", f"{start}; {code}", rattler, *arguments]
    return process.check(command, "py-rattler failed.", "Run `ortpatch cache prune`, and try again.")
