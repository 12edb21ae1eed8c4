"""Whether an installed ORT would run on the GPU here, or fall back to the CPU."""

from pathlib import Path
from typing import NamedTuple

from ortpatch import platforms
from ortpatch.builds.installed import Install
from ortpatch.errors import OrtpatchError
from ortpatch.fetch.index import Index
from ortpatch.host import cuda, environments, machine
from ortpatch.measure import behaviour, loading
from ortpatch.measure.devices import Device, GpuDevice
from ortpatch.printable import typed
from ortpatch.wheels import binary

_PRELOAD = (
    "They are in NVIDIA's wheels, which ORT finds only after onnxruntime.preload_dlls() or `import torch`."
)


class Readiness(NamedTuple):
    ok: bool | None  # None where it is unknown, as on a machine that only builds images.
    detail: str
    cure: str = ""  # A command.
    libraries: dict[str, Path] = {}  # The environment's own, by soname.


def readiness(found: Install) -> Readiness:
    ort, gpu = found.binary, machine.gpu()
    if (major := ort.cuda_major) is None or major not in cuda.QUERY:
        return Readiness(
            None, "It links no shared CUDA 12 or 13 runtime, so its libraries were not looked for."
        )
    if ort.platform != platforms.this():
        return Readiness(None, f"It is for {ort.platform.name}, so its libraries were not looked for here.")
    loaded = loading.load(ort, major)
    lacks = [f"It cannot find {', '.join(loaded.missing)}."] * bool(loaded.missing)
    if loaded.other_cuda:
        said = f"It needs CUDA {major}, and this environment has CUDA {loaded.other_cuda}."
        cure = _ort_for(found, loaded.other_cuda) or _libraries_for(found, major)
        return Readiness(False, f"{said} {lacks[0]} So it runs on the CPU.", cure)
    if loaded.missing or loaded.broken:
        said = " ".join([f"It needs CUDA {major} and cuDNN.", *lacks, *(f"{why}." for why in loaded.broken)])
        if gpu:
            cure = _libraries_for(found, major, *["--force-reinstall"] * bool(loaded.broken))
            return Readiness(False, f"{said} So it runs on the CPU.", cure)
        return Readiness(None, f"{said} It needs them wherever it is to use a GPU.")
    if gpu and gpu.newest_cuda < major:
        said = f"It needs CUDA {major}, and driver {gpu.driver} runs only CUDA {gpu.newest_cuda}."
        return Readiness(
            False, f"{said} Upgrade the driver, or take an ORT for that.", _ort_for(found, gpu.newest_cuda)
        )
    built = binary.architectures(ort.provider) if gpu else []
    if gpu and built and not binary.has_code_for(ort.provider, gpu.arch):
        said = f"It has no code for this GPU, sm_{gpu.arch}, but only for sm_{', sm_'.join(map(str, built))}."
        return Readiness(False, said, f"ortpatch build --arch {gpu.arch}")
    said = f"CUDA {major} and cuDNN load in this environment." + f" {_PRELOAD}" * loaded.is_from_pip
    return Readiness(True, said + " It has code for this GPU." * bool(gpu), libraries=loaded.files)


def on_this_gpu(index: Index, found: Install, ready: Readiness) -> tuple[Readiness, Device | None]:
    """Libraries that load may still not work together. With the GPU on those libraries, if a run succeeds."""
    if not (ready.ok and machine.gpu()):
        return ready, None
    gpu = GpuDevice(index, own=ready.libraries)
    try:
        versions = behaviour.libraries_of_a_run(gpu, found.binary)
    except OrtpatchError as error:
        said = f"It does not run on this GPU with this environment's libraries. {error}"
        return Readiness(False, said), None
    return ready._replace(detail=f"{ready.detail} It ran with {versions}."), gpu


def _ort_for(found: Install, major: int) -> str:
    if not found.environment or not found.is_imported:
        return ""
    if found.is_from_conda:
        return typed(["conda", "install", "-p", found.environment.prefix, f"onnxruntime=*=*cuda{major}*"])
    return environments.pip(found.environment, "install", binary.PROJECT + binary.ON_PYPI[major])


def _libraries_for(found: Install, major: int, *flags: str) -> str:
    if not found.environment:
        return ""
    if found.is_from_conda:
        packages = ["cuda-libraries", "cudnn", f"cuda-version={major}"]
        return typed(["conda", "install", "-p", found.environment.prefix, *flags, *packages])
    pins = (pin.partition("==") for pin in cuda.pins(major, "runtime"))
    return environments.pip(
        found.environment, "install", *flags, *(f"{p}=={v.partition('.')[0]}.*" for p, _, v in pins)
    )
