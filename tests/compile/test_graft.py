"""A graft from end to end: a toy provider goes into a toy release, whose core is real C++."""

import subprocess
import zipfile

import pytest

from fakes import toy_ort

HOST = "namespace onnxruntime { struct ProviderHost { virtual void a() = 0; virtual void b() = 0; %s }; }\n"
CORE = """namespace onnxruntime { struct ProviderHostImpl : ProviderHost { void a() {} void b() {} } host; }
const char *info = "ORT Build Info: git-branch=HEAD, git-commit-id=%s, build type=Release";
"""


@pytest.fixture
def graft(ortpatch, toy_build, tmp_path):
    def run(more_in_source="", core_links=()):
        header = toy_build.source / "onnxruntime/core/providers/shared_library/provider_api.h"
        header.parent.mkdir(parents=True)
        header.write_text(HOST % more_in_source)
        script = "git init -q && git add -A && git -c user.name=t -c user.email=t@t.invalid commit -qm t && git rev-parse HEAD"
        commit = subprocess.check_output(["sh", "-c", script], cwd=toy_build.source, text=True).strip()
        (tmp_path / "core.cc").write_text(HOST % "" + CORE % commit[:10])
        subprocess.run(
            ["c++", "-shared", "-fPIC", "-fvisibility=hidden", "core.cc", "-o", "core.so", *core_links],
            cwd=tmp_path,
            check=True,
        )
        members = toy_ort.files(tmp_path / "official", "1.28.2")
        members |= {name: (tmp_path / "core.so").read_bytes() for name in members if "pybind" in name}
        official = toy_ort.pack(tmp_path / "index", members, "1.28.2")
        return official, ortpatch(
            "build", "--source", toy_build.source, "--graft", "--patch", "set-sm-version", "--json"
        )

    return run


def test_only_the_provider_is_compiled_and_replaced(graft, ortpatch):
    official, made = graft()
    assert made.status == 0, made.err
    assert "packaging" not in made.err
    with zipfile.ZipFile(official) as before, zipfile.ZipFile(made.json["file"]) as after:
        package = [name for name in before.namelist() if name.startswith("onnxruntime/")]
        assert [name for name in package if before.read(name) != after.read(name)] == [toy_ort.PROVIDER]
        metadata = after.read(next(name for name in after.namelist() if name.endswith("METADATA"))).decode()
    assert 'Requires-Dist: nvidia-cuda-runtime~=13.0; extra == "cuda"\n' in metadata
    assert 'Requires-Dist: nvidia-cudnn-cu13~=9.0; extra == "cudnn"\n' in metadata
    assert ortpatch("inspect", official, "--json").json["affected"] is True
    grafted = ortpatch("inspect", made.json["file"], "--json").json
    assert grafted["affected"] is False
    assert grafted["provenance"]["route"] == "graft"
    assert grafted["discrepancies"] == []


def test_a_provider_that_expects_another_core_is_refused_before_it_compiles(graft):
    _, refused = graft("virtual void c() = 0;")
    assert refused.status == 1
    assert "expects 3 functions of the core" in refused.err
    assert "Compiling the CUDA provider" not in refused.err


def test_a_core_that_links_the_other_cuda_is_refused_before_it_compiles(graft, tmp_path):
    runtime = toy_ort.library(tmp_path / "libcudart.so.12", "")
    _, refused = graft(core_links=["-Wl,--no-as-needed", runtime])
    assert refused.status == 1
    assert "core links CUDA 12, and the toolkit is CUDA 13" in refused.err
    assert "Configuring" not in refused.err
