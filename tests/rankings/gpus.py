"""The GPUs that cuDNN is asked about, in the JSON that it takes in place of a device since 9.8."""

import json
from typing import NamedTuple


class Gpu(NamedTuple):
    name: str
    version: int
    processors: int
    shared_kib: int
    l2_kib: int
    threads: int  # Of one processor.

    def described(self):
        specific = {
            "deviceName": self.name,
            "deviceVer": self.version,
            "multiProcessorCount": self.processors,
            "maxSharedMemoryPerBlockOptin": self.shared_kib << 10,
            "reservedSharedMemoryPerBlock": 1024 if self.version >= 800 else 0,
            "l2CacheSize": self.l2_kib << 10,
            "maxThreadsPerSM": self.threads,
        }
        return json.dumps(_COMMON | specific)


_COMMON = {
    "cudaDeviceId": 0,
    "driverVer": 13000,
    "isTccDriver": 0,
    "maxBlockSize": [1024, 1024, 64],
    "maxCtasPerSM": 32,
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "maxRegistersPerSM": 65536,
    "maxSharedMemoryPerBlock": 49152,
    "maxThreadsPerBlock": 1024,
    "memClockRateKHz": 2_600_000,
    "memoryBusWidth": 5120,
    "oversizedSharedMemoryPerBlock": 0,
    "pciDeviceId": 0,
    "regsPerBlock": 65536,
    "smClockRateKHz": 1_700_000,
    "smCountOrigin": 0,
    "supportCoopLaunch": 1,
    "totalGlobalMem": 16 << 30,
    "warpSize": 32,
}
GPUS = {
    "T4": Gpu("Tesla T4", 750, 40, 64, 4096, 1024),
    "A100": Gpu("NVIDIA A100-SXM4-80GB", 800, 108, 163, 40960, 2048),
    "A10": Gpu("NVIDIA A10", 860, 72, 99, 6144, 1536),
    "L4": Gpu("NVIDIA L4", 890, 58, 99, 49152, 1536),
    "H100": Gpu("NVIDIA H100 80GB HBM3", 900, 132, 227, 51200, 2048),
    "B200": Gpu("NVIDIA B200", 1000, 148, 227, 129536, 2048),
    "RTX5090": Gpu("NVIDIA GeForce RTX 5090", 1200, 170, 99, 98304, 1536),
}
