"""A file for the other platform, with no emulator. `nox -s aarch64` runs real ones under emulation."""

import shutil
import struct
from pathlib import Path

import pytest

from fakes import installs, toy_ort
from fakes.devices import NullAsGpu
from ortpatch.config import spelling
from ortpatch.fetch.index import Index
from ortpatch.host import cuda
from ortpatch.measure import launch
from ortpatch.ort import binary, elf, patchelf
from ortpatch.support import platforms
from ortpatch.support.errors import InputError

HERE = platforms.this().name
(OTHER,) = platforms.SUPPORTED.keys() - {HERE}
MACHINES = {"x86_64": 62, "aarch64": 183, "riscv64": 243}


def relabelled(content, platform):
    return content[:18] + struct.pack("<H", MACHINES[platform]) + content[20:]


def wheel_for(folder, platform, version="1.28.0"):
    members = toy_ort.files(folder / "parts", version)
    members[toy_ort.PROVIDER] = relabelled(members[toy_ort.PROVIDER], platform)
    wheel = toy_ort.pack(folder, members, version)
    return wheel.rename(wheel.with_name(wheel.name.replace("-any.", f"-manylinux_2_17_{platform}.")))


@pytest.fixture(autouse=True)
def no_qemu(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **rest: None if "qemu" in str(name) else which(name, **rest)
    )


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        ("aarch64", "aarch64 ARM64 linux/arm64 linux/arm64/v8 linux-aarch64 manylinux_2_34_aarch64"),
        ("x86_64", "x86_64 x86-64 amd64 x64 linux/amd64 manylinux2014_x86_64"),
    ],
)
def test_a_platform_as_people_write_it(meant, spellings):
    assert {spelling.platform(text) for text in spellings.split()} == {meant}


@pytest.mark.parametrize("text", ["arm", "armv7l", "win_amd64", "darwin/arm64", ""])
def test_other_platforms_are_refused(ortpatch, text):
    finished = ortpatch("hotfix", "1.32.0", "--platform", text)
    assert finished.status == 2
    assert "write x86_64 or aarch64" in finished.err


@pytest.mark.parametrize("command", ["hotfix", "inspect --expect clean"])
def test_nothing_is_delivered_without_an_emulator(ortpatch, tmp_path, command):
    finished = ortpatch(*command.split(), wheel_for(tmp_path, OTHER))
    assert finished.status == 3
    assert "Install the package qemu-user." in finished.err
    assert not Path("wheelhouse").exists()


def test_a_third_platform_is_bad_input(ortpatch, tmp_path):
    finished = ortpatch("hotfix", wheel_for(tmp_path, "riscv64"))
    assert finished.status == 2
    assert "is not for x86_64 or aarch64" in finished.err


def test_each_platform_gets_its_own_wheel_of_a_release(ortpatch, tmp_path, monkeypatch):
    for platform in (HERE, OTHER):
        wheel_for(tmp_path / "links", platform)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    assert ortpatch("inspect", "1.28.0", "--json").json["platform"] == HERE
    other = ortpatch("inspect", "1.28", "--platform", OTHER, "--json").json
    assert other["platform"] == OTHER
    assert other["affected"] is None
    assert "qemu-user" in str(other["notes"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"hotfix WHEEL --platform {HERE}", f"is for {OTHER}, and {HERE} was asked for"),
        (f"hotfix --install --platform {OTHER}", "an installed ORT has its own"),
        (f"inspect --platform {OTHER}", "an installed ORT has its own"),
        ("count --null WHEEL -- true", "no program on this machine can load it"),
    ],
)
def test_what_cannot_be_done_for_the_other_platform(ortpatch, tmp_path, command, message):
    wheel = wheel_for(tmp_path, OTHER)
    finished = ortpatch(*(wheel if word == "WHEEL" else word for word in command.split()))
    assert finished.status == 2
    assert message in finished.err


def test_this_machines_gpu_is_not_given_to_the_other_platform(store, tmp_path):
    ort = binary.open_binary(store, wheel_for(tmp_path, OTHER))
    with pytest.raises(InputError, match="cannot use this machine's GPU"):
        launch.prepare_ort(NullAsGpu(Index(store)), ort)


def test_an_environment_whose_python_cannot_run_here_still_has_its_ort(ortpatch, tmp_path):
    site = installs.with_toy(tmp_path)
    for python in Path("env/bin").glob("python*"):
        python.unlink()
        python.write_bytes(relabelled(Path("/bin/true").read_bytes(), "riscv64"))
        python.chmod(0o755)
    before = installs.contents(site)
    assert ortpatch("hotfix", "--install", "--env", "env", "--json").json["status"] == "repaired"
    assert installs.unlisted(site) == set()
    assert installs.untrue(site) == []
    assert ortpatch("hotfix", "--undo", "env", "--json").json["status"] == "restored"
    assert installs.contents(site) == before


def test_a_platforms_own_group_takes_the_place_of_the_default(ortpatch, tmp_path, monkeypatch, matrix_file):
    wheel_for(tmp_path / "links", HERE, "1.29.0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    matrix_file(f"""
version: 1
builds: {{a: {{release: 1.27.0}}, b: {{release: 1.28.0}}, c: {{release: 1.29.0}}}}
groups: {{default: [a, b, c], default-{HERE}: [c]}}
""")

    def listed(*flags):
        return [row["build"] for row in ortpatch("matrix", "--list", "--json", *flags).json["include"]]

    assert listed() == ["c"]
    assert listed("--platform", OTHER) == ["a", "b", "c"]
    finished = ortpatch("matrix", "--device", "null", "--workload", "vocoder", "--runs", "1", "--json")
    assert {result["build"] for result in finished.json["results"]} == {"c"}
    assert f"the group default-{HERE} takes the place of default. It leaves out a, b." in finished.err


@pytest.mark.parametrize("page", [4 << 10, 16 << 10, 64 << 10])
def test_the_largest_page_is_read_from_the_segments(tmp_path, page):
    library = toy_ort.library(tmp_path / "paged.so", "int data = 1;", f"-Wl,-z,max-page-size={page}")
    library.write_bytes(relabelled(library.read_bytes(), "aarch64"))
    assert elf.largest_page(library) == page


def test_a_repair_that_needs_smaller_pages_is_refused(ortpatch, tmp_path, monkeypatch):
    run = patchelf.run

    def with_small_pages(*arguments):
        run(*arguments)
        output = arguments[-2]
        with elf.opened(output) as file:
            last = max(n for n, segment in enumerate(file.iter_segments()) if segment["p_type"] == "PT_LOAD")
            end = file["e_phoff"] + (last + 1) * file["e_phentsize"]  # p_align is the last field.
        content = output.read_bytes()
        output.write_bytes(content[: end - 8] + struct.pack("<Q", 1024) + content[end:])

    monkeypatch.setattr(patchelf, "run", with_small_pages)
    finished = ortpatch("hotfix", toy_ort.wheel(tmp_path))
    assert finished.status == 1
    assert "would no longer load where pages are" in finished.err


def test_the_lock_has_every_package_for_both_platforms(monkeypatch):
    def packages(platform):
        monkeypatch.setattr("platform.machine", lambda: platform)
        sets = [
            (12, "runtime"),
            (12, "cudnn"),
            *((13, s) for s in ("toolchain", "runtime", "headers", "cudnn")),
        ]
        return {which: dict(pin.split() for pin in cuda.pins(*which)) for which in sets}

    x86 = packages("x86_64")
    arm = packages("aarch64")
    for which, pins in x86.items():
        assert pins
        assert pins.keys() == arm[which].keys()
        for name in pins:
            assert pins[name] != arm[which][name]
