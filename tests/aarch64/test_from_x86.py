"""Official wheels for Arm, repaired on x86-64 and held to the wheels for x86-64."""

import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from ortpatch.config.settings import Tags
from ortpatch.ort import binary

pytestmark = [pytest.mark.real, pytest.mark.slow]

LEVELS = {"queries": [], "fast": ["--fast"], "fastest": ["--fastest"]}


def require_64_kib_pages(libraries):
    """As readelf sees them, so that our own reader is not its own judge."""
    assert len(libraries) == 3  # The provider, and our library under its two names.
    for library in libraries:
        lines = subprocess.check_output(["readelf", "-lW", library], text=True).splitlines()
        segments = [line.split() for line in lines if line.split()[:1] == ["LOAD"]]
        assert {((int(s[2], 16) - int(s[1], 16)) % 65536, s[-1]) for s in segments} == {(0, "0x10000")}


@pytest.mark.parametrize("release", ["1.29.0", "1.32.0"])
def test_each_level_counts_as_on_x86(ortpatch, release, tmp_path):
    counts = {}
    for platform in ("x86_64", "aarch64"):
        wheels = [
            ortpatch("hotfix", release, *flags, "--platform", platform, "--json").json["output"]
            for flags in LEVELS.values()
        ]
        flags = "--device null --pattern unique --runs 4 --json --workload fastconformer --workload vocoder"
        finished = ortpatch("bench", release, *wheels, "--platform", platform, *flags.split())
        assert finished.status == 0, finished.err
        names = dict(
            zip(dict.fromkeys(r["build"] for r in finished.json["results"]), ["stock", *LEVELS], strict=True)
        )
        counts[platform] = {
            (r["workload"], names[r["build"]]): (r["queries"], r["plans"]) for r in finished.json["results"]
        }
        attention = [
            ortpatch("inspect", one, "--platform", platform, "--json").json["attention"]
            for one in (release, *wheels)
        ]
        # A key with stray bytes in it can cost a length more than one plan.
        assert [found["queries"] / found["plans"] for found in attention] == [2, 0, 0, 0]
    print(release, counts["aarch64"])
    assert counts["aarch64"] == counts["x86_64"]
    assert [counts["aarch64"]["fastconformer", name] for name in ("stock", *LEVELS)] == [
        (4 * 77 if release == "1.29.0" else 0, 4 * 77),
        (0, 4 * 77),
        (0, 4 * 8),
        (0, 4 * 8),
    ]
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names = [
                name for name in archive.namelist() if "_providers_cuda" in name and name.endswith(".so")
            ]
            require_64_kib_pages([archive.extract(name, "unpacked") for name in names])
    shutil.rmtree(tmp_path)


def test_a_c_api_archive(ortpatch, real_index, tmp_path):
    wheel = real_index.wheel("onnxruntime-gpu", "1.29.0", Tags(platform="aarch64"))
    with tarfile.open("onnxruntime-linux-aarch64-gpu.tar", "w") as archive:
        for library in binary.open_binary(real_index.store, wheel).provider.parent.glob("libonnxruntime*"):
            archive.add(library, f"ort/lib/{library.name}")
    repair = ortpatch("hotfix", archive.name, "--fast", "--json").json
    assert [(repair[when]["queries"], repair[when]["plans"]) for when in ("before", "after")] == [
        (92, 92),
        (0, 56),
    ]
    subprocess.run(["tar", "-xf", repair["output"]], check=True)
    require_64_kib_pages(list(Path("ort/lib").glob("*_providers_cuda*.so")))
    shutil.rmtree(tmp_path)
