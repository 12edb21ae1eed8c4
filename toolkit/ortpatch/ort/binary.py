"""Opens a wheel, a C API archive or a folder as a `Binary`, and reads what its bytes say."""

import email
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ortpatch.cache.manifest import Hashes
from ortpatch.cache.store import Store
from ortpatch.fetch import archives
from ortpatch.formats.levels import Level, Speed
from ortpatch.ort import elf, environments, packagings, repair_files
from ortpatch.ort.environments import Environment
from ortpatch.ort.packagings import PROVIDER as PROVIDER
from ortpatch.support import progress
from ortpatch.support.errors import InputError
from ortpatch.support.files import key_of, walk
from ortpatch.support.platforms import Platform
from ortpatch.support.records import Record

PROJECT = "onnxruntime-gpu"
ON_PYPI: dict[int | None, str] = {12: "<1.27", 13: ">=1.27"}  # The releases there, by their CUDA.
_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)  # It starts each container of GPU code.
_PTX = 1  # The kind of an entry in such a container. The others are machine code.


class Binary(Record):
    """An unpacked ORT with a CUDA provider, and what was read from that provider when it was opened."""

    source: Path  # The archive or the folder that was opened.
    root: Path
    provider: Path
    provider_sha256: str
    linkage: elf.Linkage
    platform: Platform
    cuda_major: int | None  # None when the provider links no shared CUDA runtime.
    c_api: Path | None
    python_module: Path | None
    environment: Environment | None = None  # Where it, or what it is a copy of, is installed.
    repair: Level | None = None
    library_id: str | None = None  # Of its repair's library. Those of ortpatch 0.1.0 have none.
    is_turned_off: bool = False  # It is to be run with its speed repair off, as a baseline.

    @property
    def speed(self) -> Speed | None:
        return None if self.repair == "queries" or self.is_turned_off else self.repair

    @property
    def turned_off(self) -> Self:
        return self.model_copy(update={"is_turned_off": True})

    @property
    def core(self) -> Path | None:
        return self.python_module or self.c_api


def open_binary(store: Store, path: Path) -> Binary:
    if not path.exists():
        raise InputError(
            f"There is nothing at {path}.", "Give a release number, a wheel, an archive or a folder."
        )
    if path.is_dir():
        return open_folder(path.absolute(), environments.containing(path), store.hashes)
    root = _unpacked(store, path)
    return opened(path, root, provider_in(root, path), None, store.hashes)


def open_folder(folder: Path, environment: Environment | None, hashes: Hashes | None = None) -> Binary:
    return opened(folder, folder, provider_in(folder, folder), environment, hashes or Hashes())


def opened(
    source: Path, root: Path, provider: Path, environment: Environment | None, hashes: Hashes
) -> Binary:
    linkage = elf.linkage(provider)
    if packagings.is_plugin(provider):
        raise packagings.plugin_refusal(source)
    repair, library_id = repair_files.repair_of(linkage.imports)
    return Binary(
        source=source,
        root=root,
        provider=provider,
        # Never `Store.digest`, which trusts an earlier run: results name the bytes that were measured.
        provider_sha256=hashes.learn(provider),
        linkage=linkage,
        platform=elf.platform(provider),
        cuda_major=linked_cuda(linkage),
        c_api=c_api_in(provider.parent),
        python_module=min(provider.parent.glob("onnxruntime_pybind11_state*.so"), default=None),
        environment=environment,
        repair=repair,
        library_id=library_id,
    )


def linked_cuda(linkage: elf.Linkage) -> int | None:
    for name in linkage.needed:
        match = re.fullmatch(r"libcudart\.so\.(\d+).*", name)
        if match:
            return int(match[1])
    return None


def for_cuda(major: int | None) -> str:
    return f"for CUDA {major}" if major else "for no shared CUDA runtime"


def c_api_in(folder: Path) -> Path | None:
    """ORT's core library. Packages that bundle ORT often rename it, so it is also known by its export."""
    usual = sorted(folder.glob("libonnxruntime.so*"))
    renamed = sorted(folder.glob("lib*onnxruntime*.so*"))
    for file in usual + renamed:
        if not file.is_file() or "_providers_" in file.name:
            continue
        with suppress(InputError):  # Another package's file may have such a name, and be no library.
            if file in usual or elf.exports(file, "OrtGetApiBase"):
                return file
    return None


def _unpacked(store: Store, archive: Path) -> Path:
    packagings.require_archive(archive)

    def fill(folder: Path) -> None:
        with progress.step(f"Unpacking {archive.name}"):
            archives.extract(archive, folder)
            provider_in(folder, archive)

    return store.entry("unpacked", key_of(store.digest(archive)), fill)


def provider_in(root: Path, source: Path) -> Path:
    """`source` is what the user named, for errors."""
    if (root / PROVIDER).is_file():  # Look no deeper: conda's lib may hold a second in site-packages.
        return root / PROVIDER
    names = sorted(name for name, _ in walk(root))
    providers = [root / name for name in names if Path(name).name == PROVIDER and (root / name).is_file()]
    if len({provider.resolve() for provider in providers}) > 1:
        raise InputError(
            f"{source} holds {len(providers)} CUDA providers.", "Give the folder of one of them."
        )
    if not providers:
        raise packagings.why_no_provider(source, names)
    return providers[0]


def ort_version(binary: Binary) -> str | None:
    package = binary.provider.parents[1] / "__init__.py"
    if binary.python_module and package.is_file():
        match = re.search(r'^__version__ = "([^"]+)"', package.read_text(errors="replace"), re.MULTILINE)
        if match:
            return match[1]
    return c_api_version(binary.c_api) if binary.c_api else None


def is_before(version: str | None, release: str) -> bool:
    """False if the version is unknown."""
    try:
        return Version(version or "").release < Version(release).release
    except InvalidVersion:
        return False


def c_api_version(library: Path) -> str | None:
    return next(iter(elf.strings(library, rb"VERS_(\d+\.\d+\.\d+)\0", ".dynstr")), None)


def ort_commit(binary: Binary) -> str | None:
    commits = _search(binary.core, rb"ORT Build Info: [^\0]*?git-commit-id=([0-9a-f]{7,40})")
    return commits[0] if commits else None


def requirements(wheel: Binary) -> list[str]:
    """The packages that it depends on, without its extras."""
    try:
        (metadata,) = wheel.root.glob("*.dist-info/METADATA")
        lines = email.message_from_string(metadata.read_text("utf-8", "replace")).get_all("Requires-Dist", [])
        listed = [Requirement(line) for line in lines]
    except ValueError:
        raise InputError(
            f"{wheel.source} has no METADATA whose requirements can be read.", "Download it again."
        ) from None
    return [str(requirement) for requirement in listed if "extra" not in str(requirement.marker)]


def with_executable_stack(binary: Binary) -> list[str]:
    """The names of its libraries that ask for one. From 2.41 on, glibc refuses to load those."""
    libraries = set(binary.provider.parent.glob("libonnxruntime_providers_*.so"))
    libraries |= {core for core in (binary.python_module, binary.c_api) if core}
    asking = []
    for file in sorted(libraries):
        with suppress(InputError):  # A damaged library is another check's to report.
            if elf.asks_for_executable_stack(file):
                asking.append(file.name)
    return asking


def abseil_versions(library: Path | None) -> set[str]:
    return set(_search(library, rb"4absl12lts_(\d{8})"))


def _search(library: Path | None, pattern: bytes) -> list[str]:
    return elf.strings(library, pattern) if library else []


def architectures(provider: Path) -> list[int]:
    """Those that the provider holds machine code or PTX for."""
    return sorted({arch for _, arch in _gpu_code(provider)})


def lacks_code_for(provider: Path, gpu: int) -> bool:
    """False if no GPU code can be read from the provider, as nothing is known then."""
    code = _gpu_code(provider)
    return bool(code) and not any(runs_on(gpu, arch, is_ptx=kind == _PTX) for kind, arch in code)


def runs_on(gpu: int, arch: int, is_ptx: bool = False) -> bool:
    """Machine code runs on later GPUs of its own generation. The driver compiles PTX for any later one."""
    return arch <= gpu and (is_ptx or arch // 10 == gpu // 10)


def _gpu_code(provider: Path) -> set[tuple[int, int]]:
    """The kind and the architecture of each entry in its fat binaries."""
    start, end = elf.section_span(provider, ".nv_fatbin")
    entries = set()
    with elf.mapped(provider) as data:
        position = data.find(_FATBIN_MAGIC, start, end)
        while 0 <= position <= end - 16:
            header_bytes, payload_bytes = struct.unpack_from("<6xHQ", data, position)
            position += max(header_bytes, 16)
            container_end = position + payload_bytes
            while position + 32 <= container_end <= end:
                kind, entry_bytes, code_bytes, arch = struct.unpack_from("<H2xIQ12xI", data, position)
                if entry_bytes < 32:
                    break
                entries.add((kind, arch))
                position += entry_bytes + code_bytes
            if position != container_end or container_end > end:
                raise elf.damaged(provider, "the sizes in its GPU code do not add up")
            position = data.find(_FATBIN_MAGIC, position, end)  # There is padding between containers.
    return entries
