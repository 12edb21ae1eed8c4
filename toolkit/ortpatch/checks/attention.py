"""Whom attention concerns: those whose ORT sends it to cuDNN, on a GPU where ORT does that."""

from ortpatch.host.machine import Gpu

_FIRST_ARCH = 90
_MEASURE = "`ortpatch bench --model FILE` says what to set"


def is_spared(gpu: Gpu | None) -> bool:
    """Whether this GPU is known to keep to ORT's own attention kernels."""
    return gpu is not None and gpu.arch < _FIRST_ARCH


def caveat(gpu: Gpu | None) -> str | None:
    """What to say of an ORT that sent attention to cuDNN on the null device, and was not tried on `gpu`."""
    if is_spared(gpu):
        return None
    where = f"On an sm_{_FIRST_ARCH} or later GPU, such as {'this one' if gpu else 'the H100'}"
    return f"{where}, fp16 and bf16 attention stays slow on new lengths; {_MEASURE}."
