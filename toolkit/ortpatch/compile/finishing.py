"""Puts a compiled provider into a wheel, official or just built, and fits the wheel to CUDA from pip."""

import re
from collections.abc import Sequence
from email.message import Message
from pathlib import Path

from ortpatch.formats.provenance import Provenance
from ortpatch.host import cuda
from ortpatch.ort import elf, patchelf, repack
from ortpatch.ort.binary import Binary
from ortpatch.source.trees import Tree
from ortpatch.support.files import copy_file

_PACKAGE_INFO = "build_and_package_info.py"
_PRELOAD = "_ld_preload.py"
_OLDEST_GPU_OF_CUDNN_9_11 = 75
Replacements = dict[Path, Path | bytes]  # New contents, by the unpacked file that each replaces.


def fit_provider(provider: Path, base: Binary, major: int) -> None:
    """Where `preload_dlls()` cannot load this CUDA from NVIDIA's wheels, the provider looks there itself."""
    package = base.provider.parents[1] / "__init__.py"
    code = package.read_text(errors="replace") if package.is_file() else ""
    is_preloaded = "def preload_dlls" in code and (major == 12 or bool(re.search(r'"cu(\{|13")', code)))
    _set_run_path(provider, None if is_preloaded else major)


def fit_core(base: Binary, source: Tree, major: int, scratch: Path) -> Replacements:
    """What must change in the rest of a wheel that ORT's own build has packaged."""
    capi = base.provider.parent
    replacements = Replacements()
    for library in set(capi.glob("*.so*")) - {base.provider}:
        # The module of ORT 1.27 links the CUDA runtime, so it needs it before preload_dlls() can run.
        copy_file(library, scratch / library.name)
        _set_run_path(scratch / library.name, major)
        replacements[library] = scratch / library.name
    if (capi / _PRELOAD).is_file():
        # setup.py appends code that turns CUDA off unless the loader finds it by name, and the loader does
        # not find CUDA from pip. The source's file lacks that code.
        replacements[capi / _PRELOAD] = source.read(f"onnxruntime/python/{_PRELOAD}") or b""
    return replacements


def repacked(base: Binary, replacements: Replacements, record: Provenance, folder: Path) -> Path:
    """A copy of the wheel `base` in `folder`, with these files, that asks for the CUDA that built them."""
    major, minor = map(int, record.toolchain["cuda"].split(".")[:2])
    package_info = base.provider.with_name(_PACKAGE_INFO)
    if major != base.cuda_major and package_info.is_file():
        # preload_dlls() reads there which CUDA to load, and a graft may have changed that.
        text = package_info.read_text()
        text = re.sub(r"(?m)^cuda_version = .*$", f"cuda_version = '{major}.{minor}'", text)
        text = re.sub(r"(?m)^cudart_version = .*\n", "", text)
        replacements = {**replacements, package_info: text.encode()}
    members = {str(file.relative_to(base.root)): content for file, content in replacements.items()}
    return repack.wheel(
        base.source,
        folder,
        members,
        record,
        lambda metadata: _ask_for_runtime(metadata, major, minor, record.architectures),
    )


def _set_run_path(library: Path, major: int | None) -> None:
    """Drops the folders of the build tree. With `major`, adds NVIDIA's wheels for the libraries it links."""
    linkage = elf.linkage(library)
    folders = [folder for folder in linkage.runpath if folder.startswith("$ORIGIN")]
    if major:
        for soname in linkage.needed:
            pip_folder = cuda.pip_folder(soname, major)
            if pip_folder:
                folders.append(f"$ORIGIN/../../{pip_folder}")
    if folders == linkage.runpath:
        return
    if folders:
        patchelf.run("--set-rpath", ":".join(dict.fromkeys(folders)), library)
    else:
        patchelf.run("--remove-rpath", library)


def _ask_for_runtime(metadata: Message, major: int, minor: int, architectures: Sequence[int]) -> None:
    """Rewrites the extras `cuda` and `cudnn`, since ORT's may be missing or name placeholder packages."""
    requirements = [line for line in metadata.get_all("Requires-Dist", []) if not line.startswith("nvidia-")]
    extras = dict.fromkeys([*metadata.get_all("Provides-Extra", []), "cuda", "cudnn"])
    del metadata["Requires-Dist"], metadata["Provides-Extra"]
    for pin in cuda.pins(major, "runtime"):
        project, _, version = pin.partition("==")
        # The provider may call functions that are new in the CUDA that built it, as the frontend does from
        # 12.8, so CUDA's own packages must be as new. The other libraries need only the same major version.
        oldest = f"{major}.{minor}" if "-cuda-" in project else f"{version.partition('.')[0]}.0"
        extra = "cudnn" if "cudnn" in project else "cuda"
        versions = f"~={oldest}"
        if extra == "cudnn" and any(arch < _OLDEST_GPU_OF_CUDNN_9_11 for arch in architectures):
            versions += ",<9.11"  # pip would take the newest, whose convolutions fail on such a GPU.
        requirements.append(f'{project}{versions}; extra == "{extra}"')
    for extra in extras:
        metadata["Provides-Extra"] = extra
    for line in requirements:
        metadata["Requires-Dist"] = line
