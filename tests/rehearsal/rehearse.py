"""Turns Debian's ORT 1.21.0 into a git repository that builds as 1.27 and later do, and serves its archives.

python tests/rehearsal/rehearse.py FOLDER [COMMAND...]

FOLDER gets the repository, the archives and a matrix file. The archives are served on the loopback
interface while COMMAND runs, or until Ctrl-C. This rehearses the steps of a build, and is no build of 1.28.

    pip install -e . nox
    python tests/rehearsal/rehearse.py ~/rehearsal &  # Wait until it prints "Serving".
    nox -s build-patched -- rehearsal --file ~/rehearsal/matrix.yaml --cuda 12
    nox -s matrix -- --file ~/rehearsal/matrix.yaml

1.21.0's contrib operators need CUDA 12. For a quicker run, build with `--profile lean`, and measure the group
`lean`. tests/distributions/debian_root.py runs these commands in a bare Debian 13.

The repository differs from 1.21.0 in these ways:

- Its deps.txt names archives on the loopback server. cpuinfo is left out, as no registry has its source.
- Its provider links NVIDIA's driver, and its setup.py adds the code that turns CUDA off.
- It pins frontend 1.24.0, and has a patch of its own for that frontend.
- Its cuDNN attention is in a .cc file, and is the first choice of MultiHeadAttention from sm_90 on.
- Its flash-attention kernels are off, as their 32 files would double the build's time.
- Its tag `rehearsal` has the regression. Its branch `main` has the fix in other words than ours, and also
  changes a patch to a dependency.
"""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import newer_ort

from ortpatch.cache.store import Store
from ortpatch.project import Project
from ortpatch.source import dependencies, frontend, origin, pin
from ortpatch.support import resources
from ortpatch.support.files import digest, replacing, walk

SOURCE, TAG, FRONTEND = "debian-1.21.0", "rehearsal", "1.24.0"
ADDRESS = ("127.0.0.1", 18721)  # The port is part of deps.txt, and so of every commit's hash.
MATRIX = f"""\
version: 1
remotes: {{git: onnxruntime}}
builds:
  stock:   &stock {{ref: {TAG}, cuda: 12, expect: regressed}}
  patched: &patched {{<<: *stock, patches: set-sm-version, baseline: stock, expect: clean}}
  both:    {{<<: *patched, patches: [set-sm-version, set-sm-version-attention]}}
  main:    {{<<: *stock, ref: main, baseline: stock, expect: clean}}
  lean-stock:   {{<<: *stock, profile: lean}}
  lean-patched: {{<<: *patched, profile: lean, baseline: lean-stock}}
groups:
  default: [stock, patched, both]
  lean: [lean-stock, lean-patched]
"""
_GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "ortpatch", "EMAIL": "none@example.invalid", "DATE": "@0 +0000"}.items()
}


def unpatched_dependencies(project, ort):
    """Each dependency's folder, as its makers publish it. CMake builds protoc, as it does for users."""
    settings = project.matrix.sources[SOURCE].dependencies
    folders = {"cudnn_frontend": frontend.headers(project.index, FRONTEND).root}
    for name in sorted(settings.keys() - {"protoc_linux_x64", "protoc_linux_aarch64", "utf8_range"}):
        plain = settings[name].model_copy(update={"patches": [], "ort_patches": []})
        folders[name] = dependencies.supply(project.locations, ort, name, plain).root
    return folders


def pack(folder, archive, added):
    """A zip file with one top folder, as GitHub makes them. The same files give the same bytes."""
    files = {name: Path(entry.path).read_bytes() for name, entry in walk(folder) if entry.is_file()}
    archive.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in sorted((files | added).items()):
            zipped.writestr(zipfile.ZipInfo(f"top/{name}", (2026, 1, 1, 0, 0, 0)), content)


def make(folder):
    project = Project(Store.open(), resources.MATRIX)
    ort = origin.locate(project.locations, None, SOURCE).tree()
    repository = folder / "onnxruntime"
    shutil.copytree(ort.root, repository, symlinks=True)
    folders, pins = unpatched_dependencies(project, ort), []
    for name, pinned in pin.read(ort).items():
        # Those that a CUDA wheel does not use stay in the list, and answer 404.
        path = f"{name}/v{FRONTEND}.zip" if name == "cudnn_frontend" else f"{name}.zip"
        pinned = pinned._replace(url=f"http://{ADDRESS[0]}:{ADDRESS[1]}/{path}")
        if name in folders:
            archive, cmake = folder / "archives" / path, newer_ort.CMAKE_LISTS.get(name)
            pack(folders[name], archive, {"CMakeLists.txt": cmake} if cmake else {})
            pinned = pinned._replace(sha1=digest(archive, "sha1"))
        if name not in ("utf8_range", "pytorch_cpuinfo"):
            pins.append(pinned)
    (repository / pin.DEPS).write_text("".join(";".join(pinned) + "\n" for pinned in pins))

    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=repository, env=os.environ | _GIT_ENV, check=True)

    def commit(message):
        git("add", "--all", "--force")
        git("commit", "--quiet", "--message", message)

    git("init", "--quiet", "--initial-branch=main")
    git("config", "gc.auto", "0")
    for patch in project.matrix.sources[SOURCE].packaging_patches:
        git("apply", resources.PATCHES / f"{patch}.patch")
    newer_ort.build_as_newer_tags_do(repository, folders["cudnn_frontend"])
    commit("Build as 1.27 and later do")
    git("tag", TAG)
    newer_ort.fix_in_other_words(repository)
    commit("Tell each graph the GPU's architecture")
    newer_ort.edit_a_dependency_patch(repository)
    commit("Edit the patch to GSL")
    (folder / "matrix.yaml").write_text(MATRIX)


def main(folder, *command):
    folder = Path(folder).absolute()
    if not folder.exists():
        with replacing(folder) as partial:
            make(partial)
    elif not (folder / "archives").is_dir():
        return f"{folder} exists, and is not a rehearsal. Name a new folder."
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder / "archives")
    with http.server.ThreadingHTTPServer(ADDRESS, handler) as server:
        if not command:
            print(f"Serving. Give ortpatch --file {folder / 'matrix.yaml'}", flush=True)
            return server.serve_forever()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
