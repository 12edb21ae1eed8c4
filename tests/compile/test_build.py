"""The plumbing of `ortpatch build`, on a toy compiler. docs/building.md says what was really built."""

import json
import re
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from fakes import ort_tree, toy_compiler, toy_ort
from ortpatch.compile import arguments, finishing, ort_build, own_toolkit, steps
from ortpatch.compile.pipeline import Compilation
from ortpatch.formats.provenance import Provenance
from ortpatch.host import machine
from ortpatch.ort import binary
from ortpatch.project import Project
from ortpatch.source.trees import File, Sources, Tree
from ortpatch.support import resources


@pytest.fixture
def build(ortpatch, toy_build, tmp_path, monkeypatch):
    toy_compiler.skip_pip(tmp_path, monkeypatch)
    return lambda *more: ortpatch("build", "--source", toy_build.source, "--json", *more)


def provenance(finished):
    with zipfile.ZipFile(finished.json["file"]) as wheel:
        return json.loads(
            wheel.read(next(name for name in wheel.namelist() if name.endswith("ortpatch.json")))
        )


def test_builds_share_objects_and_are_keyed_by_patch_bytes(build, toy_build):
    (toy_build.source / "other.cc").write_text("")
    stock, patched = build(), build("--patch", "set-sm-version")
    assert "Compiled 3 files" in stock.err
    assert "Compiled 2 files" in patched.err
    assert [patch["name"] for patch in provenance(patched)["patches"]] == ["set-sm-version"]
    assert "1.28.2+ortpatch." in patched.json["file"]
    assert (toy_build.source / ort_tree.CONV).read_text() == ort_tree.STOCK

    again = build("--patch", "set-sm-version", "--offline")
    notes = patched.err.splitlines()
    assert again.json == patched.json
    assert again.err.splitlines() == notes[:3] + notes[-1:]
    assert notes[0].startswith("This build is for CUDA 13, if")
    assert notes[0].endswith("give --cuda 12.")
    assert "makes nothing faster" in notes[1]
    assert "no TensorRT provider" in notes[2]
    assert "attention could not be run" in again.err  # The toy has none.

    Path("edited.patch").write_text(
        (resources.PATCHES / "set-sm-version.patch").read_text().replace("Left", "Kept")
    )
    edited = build("--patch", "edited.patch")
    assert len({stock.json["file"], patched.json["file"], edited.json["file"]}) == 3


def test_a_half_patched_build_tree_is_cleaned(build, store):
    build()
    (conv,) = store.root.glob(f"work/*/src/{ort_tree.CONV}")
    conv.write_text("half")
    conv.with_name("stray.cc").write_text("")
    assert build("--patch", "set-sm-version").status == 0
    assert conv.read_text().count("set_sm_version(Get") == 1
    assert not conv.with_name("stray.cc").exists()


@pytest.mark.parametrize("kept", [0, 0.5])
def test_an_object_that_was_cut_short_is_compiled_again(build, toy_build, store, kept):
    (toy_build.source / "other.cc").write_text("")
    build()
    (built,) = store.root.glob("work/*/build/Release/other.cc.o")
    whole = built.read_bytes()
    built.write_bytes(whole[: int(len(whole) * kept)])
    assert "Compiled 3 files" in build("--patch", "set-sm-version").err
    assert built.read_bytes() == whole


def test_a_kill_for_memory_resumes_with_fewer_jobs(build, toy_build):
    toy_build.fault.write_text("memory")
    finished = build("--jobs", "4")
    assert finished.status == 0
    assert "Resuming with 2 jobs" in finished.err
    assert "Resuming with 1 job." in finished.err


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("gcc", 3, "unsupported GNU version"),
        ("syntax", 3, "The first error:\n  conv.cc:7:1: error: expected ';'"),
        ("disk", 3, "The disk is full"),
        ("undefined", 3, "undefined symbol: nothing_has_this"),
        ("stack", 1, "libonnxruntime_providers_cuda.so asks for an executable stack"),
        ("no effect", 1, "It claims set-sm-version, but made"),
    ],
)
def test_a_fault_is_named_and_nothing_is_delivered(build, toy_build, monkeypatch, fault, status, message):
    toy_build.fault.write_text(fault)
    monkeypatch.setattr(own_toolkit, "install", lambda index, major: (toy_build.cuda, toy_build.cuda))
    finished = build("--patch", "set-sm-version")
    assert finished.status == status
    assert message in finished.err
    assert not Path("wheelhouse").exists()


def test_packaging_is_rerun_alone(build, toy_build):
    toy_build.fault.write_text("packaging")
    assert "ImportError: no setuptools" in build().err
    toy_build.fault.write_text("")
    assert "Compiled 0 files" in build().err


def test_architectures_are_checked_before_and_after(build, store):
    refused = build("--arch", "sm_52")
    assert refused.status == 2
    assert "cannot compile for sm_52, only for 80, 90" in refused.err
    assert not (store.root / "work").exists()
    assert "It claims sm_80, but has no code for it" in build("--arch", "8.0").err


def test_what_would_fail_after_the_compile_is_refused_before_it(build, toy_build, store):
    (toy_build.source / "setup.py").write_text('setup(python_requires=">=3.99")')
    refused = build()
    assert refused.status == 2
    assert "setup.py allows only Python >=3.99" in refused.err
    (toy_build.source / "setup.py").write_text('setup(python_requires=">=3.10")')
    (toy_build.source / "requirements.txt").write_text("numpy >= 1.21.6\nnot-to-be-had\n")
    refused = build()
    assert refused.status == 3
    assert "does not offer the packages that ORT depends on" in refused.err
    (toy_build.source / "requirements.txt").write_text("-r others.txt\n")
    refused = build()
    assert refused.status == 2
    assert "requirements.txt has the line '-r others.txt'" in refused.err
    assert not (store.root / "work").exists()


@pytest.mark.parametrize(("architectures", "allowed"), [([61, 90], ["9.10"]), ([75], ["9.10", "9.11"])])
def test_a_wheel_asks_for_a_cudnn_that_runs_on_its_gpus(store, tmp_path, architectures, allowed):
    base = binary.open_binary(store, toy_ort.wheel(tmp_path / "base", major=12))
    facts = {"ortpatch": "0", "key": "k", "ort_version": "1", "provider_sha256": ""}
    record = Provenance(route="whole", toolchain={"cuda": "12.9.86"}, architectures=architectures, **facts)
    with zipfile.ZipFile(finishing.repacked(base, {}, record, tmp_path)) as wheel:
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    (cudnn,) = re.findall(r"Requires-Dist: (nvidia-cudnn.*)", metadata)
    assert list(Requirement(cudnn).specifier.filter(["9.10", "9.11"])) == allowed


def test_a_small_disk_is_named_before_compiling(build, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 2 << 30}))
    finished = build()
    assert "needs about 15 GB" in finished.err
    assert "Configuring" not in finished.err


def test_a_cache_with_spaces_builds_elsewhere_and_is_still_pruned(build, ortpatch, tmp_path, monkeypatch):
    monkeypatch.setenv("ORTPATCH_CACHE", str(tmp_path / "mon caché"))
    assert build().status == 0
    assert len(list((tmp_path / "plain").iterdir())) == 1
    ortpatch("cache", "prune", "work")
    assert list((tmp_path / "plain").iterdir()) == []


def test_a_graft_needs_an_official_wheel_of_the_same_commit(build, tmp_path):
    assert "no official wheel to graft into" in build("--graft").err
    toy_ort.wheel(tmp_path / "index", "1.28.2")
    refused = build("--graft")
    assert refused.status == 1
    assert "The graft is refused" in refused.err
    assert "Configuring" not in refused.err


def test_a_conflicting_patch_stops_the_build_at_once(build):
    finished = build("--patch", "fast")
    assert finished.status == 1
    assert "share-conv-plans: conflicts" in finished.err


def test_jobs_follow_cgroup_memory(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{1 << 20}\n")
    assert machine.available_memory(tmp_path) == 1 << 20
    monkeypatch.setattr(machine, "cores", lambda: 8)
    assert [
        steps.jobs_for(gb << 30, lean) for gb, lean in [(1, True), (16, False), (16, True), (999, False)]
    ] == [1, 2, 5, 8]


def test_arguments_follow_what_the_checkout_has(tree):
    def for_tree(changes, lean):
        sources = Sources(
            ort=Tree(root=tree, changes={name: File(content=text) for name, text in changes.items()}),
            dependencies={"json": Tree(root=tree)},
            prefixes={},
            cmake={},
        )
        return arguments.build_py(
            Path("/w"), sources, arguments.Configuration((80, 90), lean, "13.0.88", True)
        )

    old = for_tree({}, lean=False)
    assert "CMAKE_CUDA_ARCHITECTURES=80-real;90-real" in old
    assert "FETCHCONTENT_SOURCE_DIR_NLOHMANN_JSON=/w/deps/json" in old
    assert not {"--use_cache", "--disable_contrib_ops", "onnxruntime_USE_FLASH_ATTENTION=OFF"} & set(old)
    script = b'"--use_cache" "--disable_contrib_ops" "--allow_running_as_root"'
    new = for_tree(
        {"tools/ci_build/build_args.py": script, "cmake/external/cuda_configuration.cmake": b"x"}, lean=True
    )
    assert {
        "CMAKE_CUDA_ARCHITECTURES=80;90",
        "--use_cache",
        "--disable_contrib_ops",
        "--allow_running_as_root",
    } <= set(new)


def test_a_moved_pin_configures_again_and_stray_output_does_not(build, toy_build):
    first = build()
    (toy_build.source / "wheelhouse").mkdir()
    (toy_build.source / "wheelhouse/old.whl").write_text("")
    assert build().json == first.json
    (toy_build.source / "cmake/deps.txt").write_text(f"dawn;https://host.invalid/a.zip;{'a' * 40}\n")
    assert "Configuring" in build().err


def test_check_compiles_the_patched_files_and_the_build_keeps_them(build, toy_build):
    (toy_build.source / "other.cc").write_text("")
    checked = build("--patch", "set-sm-version", "--check").json
    assert checked["compiled"] == [ort_tree.CONV, ort_tree.TRANSPOSE]
    assert checked["not_compiled"] == []
    assert not Path("wheelhouse").exists()
    whole = build("--patch", "set-sm-version").err
    assert "Compiled 1 file." in whole
    assert "Configuring" not in whole
    assert whole.index("Compiling conv.cc, conv_transpose.cc") < whole.index("Compiling the CUDA provider")
    assert build("--check", "--out", "somewhere").status == 2


def test_the_environment_is_kept_out_or_named(build, store, monkeypatch):
    first = build()
    for name in ("NIGHTLY_BUILD", "AUDITWHEEL_PLAT", "CUDNN_PATH", "CMAKE_TOOLCHAIN_FILE", "PYTHONPATH"):
        monkeypatch.setenv(name, "1")
    assert build().json == first.json
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-lineinfo")
    second = build()
    assert second.json != first.json
    assert "From your environment: NVCC_APPEND_FLAGS=-lineinfo" in second.err
    assert "does not see AUDITWHEEL_PLAT, CMAKE_TOOLCHAIN_FILE, NIGHTLY_BUILD" in second.err
    seen = [json.loads(file.read_text()) for file in store.root.glob("work/*/build/Release/environment.json")]
    assert {name for env in seen for name in env if env[name] in ("1", "-lineinfo")} == {
        "CCACHE_DEPEND",
        "CCACHE_NOHASHDIR",
        "NVCC_APPEND_FLAGS",
    }


def test_what_the_architectures_leave_out_is_said_each_time(build, toy_build):
    toy_build.fault.write_text("no sm_80")
    made, cached = build(), build()
    assert "add --arch 80" in provenance(made)["missing"][0]
    assert "Configuring" not in cached.err
    assert "fused MoE kernels are left out" in cached.err
    assert build("--check", "--arch", "80").json["missing"] == []


def test_kernels_that_the_source_turns_off_are_named(build, toy_build):
    toy_build.fault.write_text("no flash")
    assert "flash-attention kernels are turned off" in provenance(build())["missing"][0]


def test_attention_that_still_queries_names_its_patch_each_time(build, toy_build):
    assert "set-sm-version-attention" not in build().err
    toy_build.fault.write_text("attention")
    for finished in (build("--patch", "set-sm-version"), build("--patch", "set-sm-version")):
        assert finished.status == 0
        assert "add --patch set-sm-version-attention" in finished.err
        assert [patch["name"] for patch in provenance(finished)["patches"]] == ["set-sm-version"]


def test_the_key_holds_every_input(toy_build, matrix_file, store, monkeypatch):
    def key(fetch_others="true", cuda=13):
        archive = f"{{url: a.tgz, sha256: '{'a' * 64}'}}"
        matrix_file(
            f"builds: {{a: {{source: s, cuda: {cuda}}}}}\nsources: {{s: {{archive: {archive}, fetch_others: {fetch_others}}}}}"
        )
        project = Project(store)
        return Compilation.plan(project, project.matrix.builds["a"]).key

    keys = [key(), key("false"), key(cuda=12)]
    for change in (
        lambda: monkeypatch.setenv("SOURCE_DATE_EPOCH", "1"),
        lambda: monkeypatch.setattr(ort_build, "BUILD_TOOLS", ("cmake==3.31.9",)),
        lambda: monkeypatch.setitem(arguments._DEFINES, "onnxruntime_USE_TELEMETRY", "ON"),
    ):
        change()
        keys.append(key())
    assert len(set(keys)) == 6
    assert key() == keys[-1]
