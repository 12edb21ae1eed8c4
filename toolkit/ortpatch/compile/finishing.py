"""Puts a compiled provider into a wheel, official or just built, and fits the wheel to CUDA from pip."""

import re
from email.message import Message
from pathlib import Path

from ortpatch.formats.provenance import Provenance
from ortpatch.host import cuda
from ortpatch.ort import elf, patchelf, repack
from ortpatch.ort.binary import Binary
from ortpatch.source.trees import Tree
from ortpatch.support.files import copy_file

_PACKAGE_INFO, _PRELOAD = "build_and_package_info.py", "_ld_preload.py"
Files = dict[Path, Path | bytes]  # By the unpacked file that each replaces.


def fit_provider(provider: Path, base: Binary, major: int) -> None:
    """Where `preload_dlls()` cannot load this CUDA from NVIDIA's wheels, the provider looks there itself."""
    package = base.provider.parents[1] / "__init__.py"
    code = package.read_text(errors="replace") if package.is_file() else ""
    is_preloaded = "def preload_dlls" in code and (major == 12 or bool(re.search(r'"cu(\{|13")', code)))
    _set_run_path(provider, None if is_preloaded else major)


def fit_core(base: Binary, source: Tree, major: int, scratch: Path) -> Files:
    """What must change in the rest of a wheel that ORT's own build has packaged."""
    capi, files = base.provider.parent, Files()
    for library in set(capi.glob("*.so*")) - {base.provider}:
        # The module of ORT 1.27 links the CUDA runtime, so it needs it before preload_dlls() can run.
        copy_file(library, scratch / library.name)
        _set_run_path(scratch / library.name, major)
        files[library] = scratch / library.name
    if (capi / _PRELOAD).is_file():
        # setup.py appends code that turns CUDA off unless the loader finds it by name, which pip's is not.
        files[capi / _PRELOAD] = source.read(f"onnxruntime/python/{_PRELOAD}") or b""
    return files


def repacked(wheel: Path, base: Binary, files: Files, record: Provenance, folder: Path) -> Path:
    """With these files, and asking for the CUDA that they were built with."""
    capi, files = base.provider.parent, dict(files)
    major, minor = map(int, record.toolchain["cuda"].split(".")[:2])
    if major != base.cuda_major and (capi / _PACKAGE_INFO).is_file():
        text = (capi / _PACKAGE_INFO).read_text()
        text = re.sub(r"(?m)^cuda_version = .*$", f"cuda_version = '{major}.{minor}'", text)
        files[capi / _PACKAGE_INFO] = re.sub(r"(?m)^cudart_version = .*\n", "", text).encode()
    replacements = {str(file.relative_to(base.root)): content for file, content in files.items()}
    return repack.wheel(
        wheel, folder, replacements, record, lambda metadata: _ask_for_runtime(metadata, major, minor)
    )


def _set_run_path(library: Path, major: int | None) -> None:
    """Drops the folders of the build tree. With `major`, adds NVIDIA's wheels for the libraries it links."""
    linkage = elf.linkage(library)
    folders = [folder for folder in linkage.runpath if folder.startswith("$ORIGIN")]
    for soname in linkage.needed:
        if major and (folder := cuda.pip_folder(soname, major)):
            folders.append(f"$ORIGIN/../../{folder}")
    if folders != linkage.runpath:
        patchelf.run(
            *(["--set-rpath", ":".join(dict.fromkeys(folders))] if folders else ["--remove-rpath"]), library
        )


def _ask_for_runtime(metadata: Message, major: int, minor: int) -> None:
    """Our own extras: some versions of ORT have none for this CUDA, and some name placeholder packages."""
    kept = [line for line in metadata.get_all("Requires-Dist", []) if not line.startswith("nvidia-")]
    extras = dict.fromkeys([*metadata.get_all("Provides-Extra", []), "cuda", "cudnn"])
    del metadata["Requires-Dist"], metadata["Provides-Extra"]
    for project, _, version in (pin.partition("==") for pin in cuda.pins(major, "runtime")):
        # The provider may call what only its own runtime has, as the frontend does from CUDA 12.8.
        oldest = f"{major}.{minor}" if "-cuda-" in project else f"{version.partition('.')[0]}.0"
        extra = "cudnn" if "cudnn" in project else "cuda"
        kept.append(f'{project}~={oldest}; extra == "{extra}"')
    for extra in extras:
        metadata["Provides-Extra"] = extra
    for line in kept:
        metadata["Requires-Dist"] = line
