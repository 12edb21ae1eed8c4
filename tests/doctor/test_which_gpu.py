"""The GPU that is judged is the one that CUDA will use, and an official release that fits it comes first."""

import pytest

from fakes import installs, toy_ort
from ortpatch.host import machine
from ortpatch.host.machine import Gpu
from ortpatch.ort import binary, official_code

DRIVER = r"""
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return getenv("CUDA_VISIBLE_DEVICES") ? 100 : getenv("MISMATCH") ? 803 : 0; }
int cuDeviceGet(int *device, int number) { return *device = 7 + number, 0; }
int cuDeviceGetName(char *name, int room, int device) { return !strcpy(name, device == 7 ? "Fast" : "Slow"); }
int cuDeviceGetUuid_v2(char *uuid, int device) { return uuid[0] = 0xab, uuid[15] = device, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = attribute == 75 ? 8 : 9, 0; }
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(toy_ort.library(tmp_path / "libcuda.so.1", DRIVER).parent))
    monkeypatch.setattr("pynvml.nvmlInit", lambda: None)
    monkeypatch.setattr("pynvml.nvmlSystemGetDriverVersion", lambda: "580.1")
    monkeypatch.setattr(machine, "_gpu", machine._gpu.__wrapped__)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_card_that_cuda_cannot_use_is_not_taken_for_none(driver, ortpatch, tmp_path, monkeypatch):
    monkeypatch.setenv("MISMATCH", "1")
    for name, answer in {
        "HandleByIndex": 1,
        "CudaComputeCapability": (8, 0),
        "Name": "A",
        "UUID": "U",
    }.items():
        monkeypatch.setattr(f"pynvml.nvmlDeviceGet{name}", lambda _, answer=answer: answer)
    installs.with_toy(tmp_path, affected=False)
    assert "error 803" in ortpatch("inspect", "--env", "env", "--expect", "clean", "--json").json["unmet"]
    assert "error 803" in ortpatch("bench", "env").err


def test_cuda_is_asked(driver, monkeypatch):
    assert machine.gpu() == Gpu("Fast", 89, "580.1", "GPU-ab000000-0000-0000-0000-000000000007")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.gpu() is None


@pytest.mark.parametrize(
    ("arch", "driver", "wanted"),
    [
        (61, "580", "onnxruntime-gpu==1.26.0 nvidia-cudnn-cu12<9.11"),
        (89, "550", "onnxruntime-gpu==1.26.0"),
        (100, "580", "onnxruntime-gpu==1.28.0"),
        (120, "580", "onnxruntime-gpu==1.32.0"),
        (35, "470", ""),
    ],
)
def test_the_newest_release_that_fits(arch, driver, wanted):
    assert official_code.requirements_for(Gpu("a GPU", arch, driver, "GPU-0")) == wanted.split()


@pytest.mark.real
@pytest.mark.parametrize("release", official_code.RELEASES)
def test_the_table_is_true_of_the_real_wheels(real_index, release):
    ort = binary.open_binary(real_index.store, real_index.wheel(binary.PROJECT, release.version))
    assert (ort.cuda_major, *binary.architectures(ort.provider)) == (release.cuda, *release.architectures)
