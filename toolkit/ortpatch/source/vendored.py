"""ORT's own patches to its dependencies, which CMake skips for any that is supplied as a folder."""

import os
import re
import tempfile
from pathlib import Path

from ortpatch.source.trees import File, Tree
from ortpatch.support import process
from ortpatch.support.errors import InputError


def read(ort: Tree, name: str) -> bytes:
    content = ort.read(f"cmake/patches/{name}")
    if content is None:
        raise InputError(
            f"This ORT has no cmake/patches/{name}.", "Correct `ort_patches` in the matrix file."
        )
    return content


def for_frontend(ort: Tree) -> list[str]:
    """Those that ORT's CMake names, in its order."""
    script = re.sub(r"#.*", "", ort.text("cmake/external/cudnn_frontend.cmake"))
    names = re.findall(r"[\w.-]+\.patch\b", script)
    paths = [f"cudnn_frontend/{name}" for name in dict.fromkeys(names)]
    return [path for path in paths if ort.read(f"cmake/patches/{path}")]


def for_abseil(ort: Tree) -> list[bytes]:
    """Those that ORT's CMake names, for any system. Later versions keep them outside cmake/patches."""
    script = re.sub(r"#.*", "", ort.text("cmake/external/abseil-cpp.cmake"))
    names = re.findall(r"\$\{PROJECT_SOURCE_DIR\}/([\w./-]+\.patch)\b", script)
    diffs = [ort.read(f"cmake/{name}") for name in dict.fromkeys(names)]
    return [diff for diff in diffs if diff]


def for_linux(diff: bytes) -> bytes:
    """Without the hunks that add code for Windows."""
    kept = []
    for section in re.split(rb"(?m)^(?=--- .*\n\+\+\+ )", re.sub(rb"(?m)^(diff|index) .*\n", b"", diff)):
        heading, *hunks = re.split(rb"(?m)^(?=@@ )", section)
        hunks = [hunk for hunk in hunks if not re.search(rb"(?m)^\+\s*#.*\b(_WIN32|_MSC_VER)\b", hunk)]
        if hunks:
            kept += [heading, *hunks]
    return b"".join(kept)


def apply(tree: Tree, diff: bytes) -> Tree | None:
    """Applies it as ORT's CMake does, with the fuzz of `patch`. None unless all of it applies."""
    names = {
        os.fsdecode(name) for name in re.findall(rb"^(?:---|\+\+\+) [ab]/([^\t\r\n]+)", diff, re.MULTILINE)
    }
    if not names or any(".." in Path(name).parts or name.startswith("/") for name in names):
        return None
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        stage = Path(scratch, "tree")
        file = Path(scratch, "diff")
        file.write_bytes(diff)
        for name in names:
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            original = tree.file(name)
            if original:
                original.create(stage / name)
        flags = ["--binary", "--ignore-whitespace", "--batch", "--forward", "-p1", f"--input={file}"]
        if process.run(["patch", *flags], cwd=stage).returncode:
            return None
        return tree.changed({name: File.at(stage / name) for name in names})
