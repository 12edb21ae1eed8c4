"""A script that prints, as JSON, the GPU which CUDA numbers 0, or else why CUDA does not start.

It prints null if CUDA sees no GPU."""

import ctypes
import json
import uuid

# From cuda.h.
_MAJOR, _MINOR = 75, 76
_NO_DEVICE = 100


def first_gpu() -> tuple[str, int, str] | str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return str(error)
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetUuid_v2(identity, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    )
    if status == _NO_DEVICE:
        return None
    if status:
        return f"its driver gives the error {status}"
    return name.value.decode(), 10 * major.value + minor.value, f"GPU-{uuid.UUID(bytes=identity.raw)}"


if __name__ == "__main__":
    # A library may print too, and the caller reads only the last line.
    print("\n" + json.dumps(first_gpu()))
