"""A script that prints the GPU which CUDA numbers 0, or nothing if there is none."""

import ctypes
import json
import uuid

_CAPABILITY = (75, 76)  # The attributes of its major and minor number, in cuda.h.


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    device = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    major, minor = ctypes.c_int(), ctypes.c_int()
    statuses = [
        driver.cuDeviceGetName(name, len(name), device),
        driver.cuDeviceGetUuid_v2(identity, device),
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY[0], device),
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY[1], device),
    ]
    if not any(statuses):
        arch = 10 * major.value + minor.value
        print(json.dumps([name.value.decode(), arch, f"GPU-{uuid.UUID(bytes=identity.raw)}"]))


if __name__ == "__main__":
    main()
