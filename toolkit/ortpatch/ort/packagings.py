"""Packagings that cannot be read or repaired as they are, each with the way round."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ortpatch.ort import elf
from ortpatch.support.errors import FREEZE_AGAIN, InputError

PROVIDER = "libonnxruntime_providers_cuda.so"
PLUGIN = "libonnxruntime_providers_cuda_plugin.so"
_PLUGIN_PACKAGE = "onnxruntime_ep_cuda"
_ELF = b"\x7fELF"
_IN_A_JAR = "ai/onnxruntime/native/"
_INSTALL_IN_CONDA = "Install it, then run: ortpatch hotfix --install --env ENVIRONMENT"


def is_program(path: Path) -> bool:
    return ".so" not in path.suffixes and _starts_with(path, _ELF)


def _starts_with(path: Path, magic: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(magic)) == magic


def require_archive(file: Path) -> None:
    if file.suffix == ".conda":
        raise InputError(f"{file} is a conda package, which runs only in its environment.", _INSTALL_IN_CONDA)
    if is_program(file):
        raise InputError(
            f"{file} is a program, and no ORT.",
            "Give the folder of its ORT, which `ortpatch doctor` finds.\n"
            f"If it is a frozen application: {FREEZE_AGAIN}",
        )
    if _starts_with(file, b"#!") and not zipfile.is_zipfile(file):
        raise InputError(
            f"{file} is a script, and no ORT.",
            "Give the folder of its ORT. `ortpatch doctor` also takes the program that it starts, or --env.",
        )
    if _starts_with(file, _ELF):
        raise InputError(f"{file} is a single library.", "Give the folder that holds it and ORT's others.")


def require_repairable(archive: Path, root: Path, provider: Path) -> None:
    """Refuses an archive, unpacked at `root`, whose own tools would reject or break a repaired copy."""
    if _IN_A_JAR in str(provider.relative_to(root)):
        raise InputError(
            f"Java unpacks the libraries of {archive.name} by name, and would leave the repair's own behind.",
            f"Unpack it, repair its folder under {_IN_A_JAR}, and run Java with "
            "-Donnxruntime.native.path set to the repaired folder.",
        )
    if any(root.glob("*.nuspec")):
        raise InputError(
            f"{archive.name} is a NuGet package, and a changed one would fail its signature and hash.",
            "Run `dotnet publish -r linux-x64`, then: ortpatch hotfix --install PUBLISHED_FOLDER",
        )
    if (root / "info/index.json").is_file():
        raise InputError(
            f"{archive.name} is a conda package, which lists its files' hashes.", _INSTALL_IN_CONDA
        )


def is_plugin(provider: Path) -> bool:
    """Later builds of the plugin have the provider's file name. They lack its entry point, `GetProvider`."""
    return (
        provider.name == PLUGIN
        or _PLUGIN_PACKAGE in provider.parts
        or (elf.exports(provider, "CreateEpFactories") and not elf.exports(provider, "GetProvider"))
    )


def plugin_refusal(source: Path) -> InputError:
    return InputError(
        f"{source} is ORT's CUDA plugin, which a program registers with an ORT. ortpatch can neither count "
        "nor repair it.",
        "Use onnxruntime-gpu in place of the plugin and the CPU package, and repair that.",
    )


def why_no_provider(source: Path, names: Sequence[str]) -> InputError:
    """The error for an archive or a folder that holds these files, none of which is the CUDA provider."""
    if any(Path(name).name == PLUGIN for name in names):
        return plugin_refusal(source)
    renamed = [name for name in names if re.search(r"_providers_cuda(?!_hotfix)[^/]*\.so", name)]
    if renamed:
        return InputError(
            f"{source} has its CUDA provider under another name, {Path(renamed[0]).name}.",
            f"If ORT is to load it, name it {PROVIDER}. If your ORT was built to load that other name, "
            "build it with the `fast` patches.",
        )
    if any(name.endswith("onnxruntime_binding.node") for name in names):
        return InputError(
            f"{source} is onnxruntime-node, which downloads its CUDA provider only as it is installed.",
            "Install it with CUDA, then give the folder node_modules/onnxruntime-node to the same command.",
        )
    if any(name.endswith(".nuspec") for name in names):
        return InputError(
            f"{source} is a NuGet package with no CUDA provider for Linux.",
            "That is in Microsoft.ML.OnnxRuntime.Gpu.Linux. Publish your application, and give its folder.",
        )
    if any(name.endswith((".dll", ".pyd", ".dylib")) for name in names):
        return InputError(f"{source} is for Windows or macOS.", "ortpatch works on Linux builds.")
    what = "is a CPU-only ORT: it" if any("onnxruntime" in name for name in names) else "is not ORT: it"
    return InputError(
        f"{source} {what} has no {PROVIDER}.", "Use onnxruntime-gpu, or a C API archive for GPUs."
    )
