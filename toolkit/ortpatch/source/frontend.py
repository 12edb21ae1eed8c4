"""The cuDNN frontend's source: any version's headers come from NVIDIA's wheel of it, or from a folder."""

import re
from collections.abc import Iterator
from pathlib import Path

from ortpatch.config.settings import Tags
from ortpatch.fetch import archives
from ortpatch.fetch.index import Index
from ortpatch.source.trees import Changes, File, Tree
from ortpatch.support.errors import InputError, UnavailableError
from ortpatch.support.files import key_of
from ortpatch.support.printable import quoted

PROJECT = "nvidia-cudnn-frontend"
_PYTHON_OF_OLD_WHEELS = "3.11"


def headers(index: Index, version: str) -> Tree:
    def fill(folder: Path) -> None:
        try:
            wheel = index.wheel(PROJECT, version)
        except (
            UnavailableError
        ):  # Old versions have no wheel for a new Python, and any wheel has the headers.
            wheel = index.wheel(PROJECT, version, Tags(python=_PYTHON_OF_OLD_WHEELS))
        archives.extract(wheel, folder, lambda name: name.startswith(("include/", "cudnn/include/")))
        if (folder / "cudnn/include").is_dir() and not (folder / "include").exists():
            (folder / "cudnn/include").rename(folder / "include")
        if not (folder / "include/cudnn_frontend.h").exists():
            raise UnavailableError(
                f"The wheel of frontend {version} has no headers.", "Choose another version."
            )

    return Tree(root=index.store.entry("trees", key_of(PROJECT, version, index.identity), fill))


def in_folder(folder: Path) -> Tree:
    """The frontend in a checkout, an unpacked wheel or an include folder, with its headers in `include`."""
    for place in (folder / "include", folder / "cudnn/include", folder):
        if (place / "cudnn_frontend.h").is_file():
            include = place.resolve()
            # The tree holds the headers themselves, so their folder may have any name, and may hold links.
            files: Changes = {
                f"include/{path.relative_to(include)}": File(content=path.read_bytes())
                for path in _files_below(include)
            }
            return Tree(root=include.parent if include.name == "include" else include, changes=files)
    raise InputError(
        f"{quoted(folder)} holds no cuDNN frontend: cudnn_frontend.h is not in it, "
        "nor in its include or cudnn/include.",
        f"Name a checkout of cudnn-frontend, its include folder, or an unpacked wheel of {PROJECT}.",
    )


def _files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """It follows links, as a compiler does, except those that lead in a circle."""
    if folder.name == ".git" or folder.resolve() in above:
        return
    for path in folder.iterdir():
        if path.is_dir():
            yield from _files_below(path, (*above, folder.resolve()))
        elif path.is_file():
            yield path


def version_of(tree: Tree) -> str | None:
    text = tree.text("include/cudnn_frontend_version.h")
    parts = re.findall(r"define CUDNN_FRONTEND_(?:MAJOR|MINOR|PATCH)_VERSION\s+(\d+)", text)
    return ".".join(parts) if len(parts) == 3 else None


def queries_for_every_graph(tree: Tree) -> bool:
    """Whether `check_support()` fills in the SM version, and does so with `cudaGetDeviceProperties`."""
    fill = "populate_sm_version_from_device"
    check = re.search(
        r"check_support\(\)\s*\{.{0,400}", tree.text("include/cudnn_frontend/graph_interface.h"), re.DOTALL
    )
    body = re.search(
        rf"{fill}\(\)[^{{;]*\{{.*?\n    \}}", tree.text("include/cudnn_frontend/context.h"), re.DOTALL
    )
    return bool(check and fill in check[0] and body and "cuda_get_device_properties(" in body[0])
