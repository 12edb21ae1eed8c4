"""The cuDNN frontend's source: any version's headers come from NVIDIA's wheel of it."""

import re
from pathlib import Path

from ortpatch.config.settings import Tags
from ortpatch.fetch import archives
from ortpatch.fetch.index import Index
from ortpatch.source.trees import Tree
from ortpatch.support.errors import UnavailableError
from ortpatch.support.files import key_of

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
