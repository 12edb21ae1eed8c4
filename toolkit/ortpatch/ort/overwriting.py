"""The CPU and GPU packages of ORT install the same files, and installers let one overwrite the other."""

from pathlib import Path

from ortpatch.ort import environments, record_files
from ortpatch.ort.binary import Binary
from ortpatch.support.errors import NotObservableError
from ortpatch.support.printable import quoted, typed


def require_whole(site: Path) -> None:
    """Raises if the CPU package has replaced the module of onnxruntime-gpu, or taken it along as it went."""
    records = sorted(site.glob("onnxruntime_gpu-*.dist-info/RECORD"))
    if not records:
        return
    cpu_versions = [_version(info) for info in site.glob("onnxruntime-*.dist-info")]
    rows = record_files.rows(records[-1].read_bytes())
    sizes = {site / row[0]: row[-1] for row in rows if "pybind11_state." in row[0]}
    version = _version(records[-1].parent)
    if not all(module.is_file() for module in sizes):
        cause = (
            f"Files of onnxruntime-gpu {version} are gone from {site}, as when onnxruntime is uninstalled."
        )
    elif cpu_versions and any(size and size != str(module.stat().st_size) for module, size in sizes.items()):
        cause = (
            f"The CPU package, onnxruntime {cpu_versions[0]}, has overwritten onnxruntime-gpu {version} "
            f"in {site}. Everything there runs on the CPU."
        )
    else:
        return
    raise NotObservableError(cause, _cure(site, version))


def threats(ort: Binary) -> list[str]:
    """For an install where the GPU package won. Installers promise no order, so next time it may lose."""
    if not ort.python_module:
        return []
    site = ort.provider.parent.parent.parent
    cpu = next(site.glob("onnxruntime-*.dist-info"), None)
    gpu = max(site.glob("onnxruntime_gpu-*.dist-info"), default=None)
    if not (cpu and gpu):
        return []
    return [
        f"The CPU package, onnxruntime {_version(cpu)}, is installed here too, and has the same files. "
        "onnxruntime-gpu came last this time, but the next install may leave everything on the CPU.\n"
        + _cure(site, _version(gpu))
    ]


def _cure(site: Path, version: str) -> str:
    wanted = "YOUR_WHEEL" if "+" in version else f"onnxruntime-gpu=={version}"
    environment = environments.containing(site)
    if not environment or not site.is_relative_to(environment.prefix):
        return f"Install it there again: {typed(['pip', 'install', '--upgrade', '--target', site, wanted])}"
    remove = environments.pip(environment, "uninstall", "-y", "onnxruntime", "onnxruntime-gpu")
    return (
        f"With pip: {remove} && {environments.pip(environment, 'install', wanted)}\n"
        "With uv: under [tool.uv] in pyproject.toml, add\n"
        "  override-dependencies = [\"onnxruntime; sys_platform == 'never'\"]\n"
        f"and run, beside that file: UV_PROJECT_ENVIRONMENT={quoted(environment.prefix)} "
        "uv sync --reinstall-package onnxruntime-gpu"
    )


def _version(dist_info: Path) -> str:
    return dist_info.stem.partition("-")[2]
