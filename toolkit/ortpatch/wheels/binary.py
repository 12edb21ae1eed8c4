"""Opens a wheel, a C API archive or a folder as a `Binary`, and reads what its bytes say."""

import re
import struct
from pathlib import Path
from typing import get_args

from ortpatch import elf, progress
from ortpatch.cache.store import Store
from ortpatch.errors import InputError
from ortpatch.fetch import archives
from ortpatch.files import digest, key_of, walk
from ortpatch.host import environments
from ortpatch.records import Binary, Speed
from ortpatch.wheels import packagings
from ortpatch.wheels.packagings import PROVIDER as PROVIDER

PROJECT = "onnxruntime-gpu"
_FATBIN_MAGIC = 0xBA55ED50


def open_binary(store: Store, path: Path) -> Binary:
    if not path.exists():
        raise InputError(
            f"There is nothing at {path}.", "Give a release number, a wheel, an archive or a folder."
        )
    root = path.absolute() if path.is_dir() else _unpacked(store, path)
    provider = _provider(root, path)
    linkage = elf.linkage(provider)
    linked = (re.fullmatch(r"libcudart\.so\.(\d+).*", name) for name in linkage.needed)
    levels = (s for s in get_args(Speed) if any(n.startswith(speed_prefix(s)) for n in linkage.imports))
    module = next(iter(sorted(provider.parent.glob("onnxruntime_pybind11_state*.so"))), None)
    return Binary(
        root=root,
        provider=provider,
        provider_sha256=digest(provider),  # Never remembered: this is what a measurement is of.
        cuda_major=next((int(match[1]) for match in linked if match), None),
        c_api=_c_api(provider.parent),
        python_module=module,
        python=environments.python_of(module.parents[2]) if module else None,
        speed=next(levels, None),
    )


def _c_api(folder: Path) -> Path | None:
    """Those who bundle ORT often rename its core."""
    usual, others = sorted(folder.glob("libonnxruntime.so*")), sorted(folder.glob("lib*onnxruntime*.so*"))
    candidates = (file for file in usual + others if file.is_file() and "_providers_" not in file.name)
    return next((file for file in candidates if file in usual or elf.exports(file, "OrtGetApiBase")), None)


def speed_prefix(level: Speed) -> str:
    """It starts the imports that the speed repair renames, so a provider loads only with its own level."""
    return f"ortpatch_{level}_"


def _unpacked(store: Store, archive: Path) -> Path:
    packagings.require_archive(archive)

    def fill(folder: Path) -> None:
        with progress.step(f"Unpacking {archive.name}"):
            archives.extract(archive, folder)
            _provider(folder, archive)

    return store.entry("unpacked", key_of(store.digest(archive)), fill)


def _provider(root: Path, given: Path) -> Path:
    names = sorted(name for name, _ in walk(root))
    providers = [root / name for name in names if Path(name).name == PROVIDER and (root / name).is_file()]
    if len({provider.resolve() for provider in providers}) > 1:
        raise InputError(f"{given} holds {len(providers)} CUDA providers.", "Give the folder of one of them.")
    if not providers:
        raise packagings.why_no_provider(given, names)
    return providers[0]


def ort_version(binary: Binary) -> str | None:
    package = binary.provider.parents[1] / "__init__.py"
    if binary.python_module and package.is_file():
        match = re.search(r'^__version__ = "([^"]+)"', package.read_text(errors="replace"), re.MULTILINE)
        if match:
            return match[1]
    exported = elf.strings(binary.c_api, rb"VERS_(\d+\.\d+\.\d+)\0", ".dynstr") if binary.c_api else []
    return exported[0] if exported else None


def ort_commit(binary: Binary) -> str | None:
    found = _search(binary.core, rb"ORT Build Info: [^\0]*?git-commit-id=([0-9a-f]{7,40})")
    return found[0] if found else None


def abseil_versions(library: Path | None) -> set[str]:
    return set(_search(library, rb"4absl12lts_(\d{8})"))


def _search(library: Path | None, pattern: bytes) -> list[str]:
    return elf.strings(library, pattern) if library else []


def architectures(provider: Path) -> list[int]:
    """Those that the provider holds machine code or PTX for."""
    position, end = elf.section_span(provider, ".nv_fatbin")
    found = set()
    with elf.mapped(provider) as data:
        while position + 16 <= min(end, len(data)):
            magic, _, header_bytes, payload_bytes = struct.unpack_from("<IHHQ", data, position)
            if magic != _FATBIN_MAGIC:
                position += 8  # Padding between containers.
                continue
            position += max(header_bytes, 16)
            container_end = min(position + payload_bytes, end, len(data))
            while position + 32 <= container_end:
                entry_bytes, code_bytes, arch = struct.unpack_from("<4xIQ12xI", data, position)
                found.add(arch)
                position += max(entry_bytes, 32) + code_bytes
            position = max(position, container_end)
    return sorted(found)
