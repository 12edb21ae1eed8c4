"""Whether an installed ORT would run on the GPU here, or fall back to the CPU."""

from pathlib import Path

from ortpatch.checks import loading
from ortpatch.fetch.index import Index
from ortpatch.formats.results import Check
from ortpatch.host import cuda, machine
from ortpatch.measure import behaviour
from ortpatch.measure.devices import Device, GpuDevice
from ortpatch.ort import binary, environments, official_code
from ortpatch.ort.installed import Install
from ortpatch.support import platforms
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.printable import typed

_PRELOAD = (
    "They are in NVIDIA's wheels, which ORT finds only after onnxruntime.preload_dlls() or `import torch`."
)
_NAME = "A run on the GPU"
Libraries = dict[str, Path]  # An environment's own CUDA and cuDNN, by soname.


def readiness(install: Install, strict: bool = False) -> tuple[Check, Libraries]:
    """Whether its libraries load and suit the GPU, and which files they are. Nothing is run.

    Missing libraries fail the check only beside a GPU. A machine that only builds images need not have
    them, so there it is unproved. So it is for an ORT in no environment, whose program may bring them by a
    run path of its own, unless `strict`.
    """
    ort = install.binary
    if ort.cuda_major is None or ort.cuda_major not in cuda.MAJORS:
        return unproved("It links no shared CUDA 12 or 13 runtime, so its libraries were not looked for."), {}
    if ort.platform != platforms.this():
        return unproved(f"It is for {ort.platform.name}, so its libraries were not looked for here."), {}
    loaded = loading.load(ort, ort.cuda_major)
    return _judge(install, ort.cuda_major, loaded, strict), loaded.files


def on_this_gpu(index: Index, install: Install) -> tuple[Check, Device | None]:
    """`readiness`, and then a real run, since libraries that load may still not work together.

    If the run succeeds, this also returns the GPU, as a device that uses the environment's own libraries.
    """
    ready, libraries = readiness(install)
    if not (ready.ok and machine.gpu()):
        return ready, None
    gpu = GpuDevice(index, environment_libraries=libraries)
    try:
        versions = behaviour.libraries_of_a_run(gpu, install.binary)
    except OrtpatchError as error:
        return _failed(f"It does not run on this GPU with this environment's libraries. {error}"), None
    return Check(name=_NAME, status="pass", detail=f"{ready.detail} It ran with {versions}."), gpu


def unproved(detail: str) -> Check:
    return Check(name=_NAME, status="unproved", detail=detail)


def _failed(detail: str, command: str = "") -> Check:
    return Check(name=_NAME, status="fail", detail=detail, command=command)


def _judge(install: Install, major: int, loaded: loading.Loading, strict: bool) -> Check:
    gpu = machine.gpu()
    provider = install.binary.provider
    lacks = [f"It cannot find {', '.join(loaded.missing)}."] if loaded.missing else []
    # No library would mend these two, so they come first.
    if gpu and gpu.fault:
        return _failed(gpu.fault)
    if gpu and binary.lacks_code_for(provider, gpu.arch):
        return _without_code(install, gpu)
    if loaded.other_cuda:
        detail = f"It needs CUDA {major}, and this environment has CUDA {loaded.other_cuda}."
        command = _ort_for(install, loaded.other_cuda) or _libraries_for(install, major)
        return _failed(f"{detail} {lacks[0]} So it runs on the CPU.", command)
    if loaded.missing or loaded.broken:
        detail = " ".join(
            [f"It needs CUDA {major} and cuDNN.", *lacks, *(f"{why}." for why in loaded.broken)]
        )
        if not gpu:
            return unproved(f"{detail} It needs them wherever it is to use a GPU.")
        if not install.environment:
            detail += " To have it run here, put their folders in LD_LIBRARY_PATH."
            return _failed(detail) if strict else unproved(detail)
        flags = ["--force-reinstall"] if loaded.broken else []
        return _failed(f"{detail} So it runs on the CPU.", _libraries_for(install, major, *flags))
    if gpu and gpu.newest_cuda < major:
        detail = f"It needs CUDA {major}, and driver {gpu.driver} runs only CUDA {gpu.newest_cuda}."
        return _failed(
            f"{detail} Upgrade the driver, or take an ORT for that.", _ort_for(install, gpu.newest_cuda)
        )
    detail = f"CUDA {major} and cuDNN load in this environment."
    if loaded.is_from_pip:
        detail += f" {_PRELOAD}"
    if gpu:
        detail += " It has code for this GPU."
    return Check(name=_NAME, status="pass", detail=detail)


def _without_code(install: Install, gpu: machine.Gpu) -> Check:
    built = ", ".join(f"sm_{arch}" for arch in binary.architectures(install.binary.provider))
    detail = f"It has no code for this GPU, sm_{gpu.arch}, but only for {built}."
    wanted = official_code.requirements_for(gpu)
    if not wanted:
        return _failed(detail, f"ortpatch build --arch {gpu.arch}")
    detail += f" An official release has: {' with '.join(wanted)}."
    if install.environment and install.is_imported and not install.is_from_conda:
        return _failed(detail, environments.pip(install.environment, "install", *wanted))
    return _failed(detail)


def _ort_for(install: Install, major: int) -> str:
    """The command that installs an ORT for this CUDA in its place, or "" if we know of none."""
    if not install.environment or not install.is_imported:
        return ""
    if install.is_from_conda:
        return typed(["conda", "install", "-p", install.environment.prefix, f"onnxruntime=*=*cuda{major}*"])
    return environments.pip(install.environment, "install", binary.PROJECT + binary.ON_PYPI[major])


def _libraries_for(install: Install, major: int, *flags: str) -> str:
    """The command that installs this CUDA and cuDNN beside it, or "" if we know of none."""
    if not install.environment:
        return ""
    if install.is_from_conda:
        packages = ["cuda-libraries", "cudnn", f"cuda-version={major}"]
        return typed(["conda", "install", "-p", install.environment.prefix, *flags, *packages])
    requirements = []
    for pin in cuda.pins(major, "runtime"):
        package, _, version = pin.partition("==")
        requirements.append(f"{package}=={version.partition('.')[0]}.*")  # Any of the same major version.
    gpu = machine.gpu()
    if gpu:
        requirements += official_code.cudnn_for(gpu)
    return environments.pip(install.environment, "install", *flags, *requirements)
