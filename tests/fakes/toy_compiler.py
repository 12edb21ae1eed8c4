"""Toys in place of nvcc, ninja and ORT's build.py, so that `ortpatch build` runs in a second."""

import os
import shutil
import sys
import venv
import zipfile
from pathlib import Path
from typing import NamedTuple

from fakes import ort_tree, toy_ort

# It "compiles" by choosing one of two ready providers, as conv.cc says. The fault file names a way to fail.
_NINJA = """\
import os, pathlib, shutil, sys, time
build, fault = pathlib.Path(sys.argv[2]), pathlib.Path({fault!r}).read_text()
if "-t" in sys.argv:
    sys.exit()
if fault == "memory" and "-j1" not in sys.argv:
    sys.exit("c++: fatal error: Killed signal terminated program cc1plus")
if fault == "syntax":
    sys.exit("warning: unused\\nconv.cc:7:1: error: expected ';'\\n" + "noise\\n" * 50)
if fault == "disk":
    sys.exit("as: No space left on device")
if fault == "hang":
    pathlib.Path({fault!r}).write_text("hanging")
    time.sleep(60)
source = build.parents[1] / "src"
for file in sorted(source.rglob("*.cc")):
    built = build / (file.name + ".o")
    is_wanted = built.name in sys.argv or "onnxruntime_providers_cuda" in sys.argv
    if is_wanted and (not built.exists() or built.stat().st_mtime_ns < file.stat().st_mtime_ns):
        print("[1/2] Building CXX object", file.name)
        shutil.copyfile({ready!r} + "/libonnxruntime_providers_cuda.so", built)
fixed = "graph->set_sm_version(Get" in (source / {conv!r}).read_text() and fault != "no effect"
shutil.copy({ready!r} + ("/fixed" if fixed else "/stock") + "/libonnxruntime_providers_cuda.so", build)
if fault == "attention":
    shutil.copy({ready!r} + "/attention/libonnxruntime_providers_cuda.so", build)
if fault == "stack":
    shutil.copy({ready!r} + "/stack/libonnxruntime_providers_cuda.so", build)
if fault == "undefined":
    shutil.copy({ready!r} + "/libonnxruntime_providers_cuda.so", build)
"""
_BUILD_PY = """\
import json, os, pathlib, shutil, sys
build, fault = pathlib.Path(sys.argv[sys.argv.index("--build_dir") + 1], "Release"), open({fault!r}).read()
(build / "dist").mkdir(parents=True, exist_ok=True)
(build / "build.ninja").write_text(" ".join(sys.argv))
flash = "OFF" if fault == "no flash" else "ON"
(build / "CMakeCache.txt").write_text("onnxruntime_USE_FLASH_ATTENTION:BOOL=" + flash)
(build / "environment.json").write_text(json.dumps(dict(os.environ)))
command = "c++ -DEXCLUDE_SM_80" if fault == "no sm_80" else "c++"
files = (build.parents[1] / "src").rglob("*.cc")
units = [dict(file=str(file), output=file.name + ".o", command=command) for file in files]
bridge = f"c++ -I{{build.parents[1]}}/src/onnxruntime -o bridge.o"
units += [dict(file="provider_bridge_provider.cc", output="onnxruntime_providers_cuda.dir", command=bridge)]
(build / "compile_commands.json").write_text(json.dumps(units))
if "--build_wheel" in sys.argv:
    if fault == "packaging":
        sys.exit("ImportError: no setuptools")
    shutil.copy({wheel!r}, build / "dist")
"""
_NVCC = """#!/bin/sh
case "$1" in
--version) echo "Cuda compilation tools, V{version}" ;;
--list-gpu-code) printf 'sm_%s\\n' {architectures} ;;
*) {status} || {{ echo '{error}'; exit 1; }} ;;
esac
"""
_VIRTUAL_TABLES = r"""
static void nothing(void) {}
#define CLASS(name) \
  static const void *type_##name[] = {0, "N11onnxruntime" #name "E"}; \
  __attribute__((used)) static const void *table_##name[] = {0, type_##name, nothing, nothing, 0};
CLASS(21CUDAExecutionProvider) CLASS(15GPUDataTransfer) CLASS(22ProviderInfo_CUDA_Impl)
"""
# Code for sm_90, and the virtual tables that a graft compares.
_AS_IF_COMPILED = toy_ort._FATBIN % 90 + _VIRTUAL_TABLES


class ToyBuild(NamedTuple):
    source: Path
    cuda: Path
    fault: Path


def toolkit(
    cuda, version="13.0.88", architectures="80 90", status="true", error="error: unsupported GNU version"
):
    headers = ("cuda.h", "cuda_runtime.h", "cublas_v2.h", "cufft.h", "curand.h", "cusparse.h", "nvrtc.h")
    contents = {f"include/{name}": "" for name in headers} | {"lib64/libcudart.so": ""}
    contents["bin/nvcc"] = _NVCC.format(
        version=version, architectures=architectures, status=status, error=error
    )
    contents["include/cudnn_version.h"] = "".join(
        f"#define CUDNN_{p} 9\n" for p in ("MAJOR", "MINOR", "PATCHLEVEL")
    )
    for name, text in contents.items():
        (cuda / name).parent.mkdir(parents=True, exist_ok=True)
        (cuda / name).write_text(text)
    (cuda / "bin/nvcc").chmod(0o755)
    return cuda


def install(root, monkeypatch):
    ready, index, fault = root / "ready", root / "index", root / "fault"
    fault.touch()
    cuda = toolkit(root / "cuda", status=f'[ "$(cat {fault})" != gcc ]')
    monkeypatch.setattr(toy_ort, "_PROVIDER_SOURCE", toy_ort._PROVIDER_SOURCE + _AS_IF_COMPILED)
    toy_ort.provider(ready / "stock")
    toy_ort.provider(ready / "fixed", affected=False)
    toy_ort.provider(ready / "attention", affected=False, attention="queries")
    toy_ort.provider(ready / "stack", affected=False, flags=["-Wl,-z,execstack"])
    unresolved = "int nothing_has_this(); int start() { return nothing_has_this(); }"
    runtime = ready / "stock/stubs/libcudart.so.13"
    toy_ort.library(ready / "libonnxruntime_providers_cuda.so", unresolved, "-Wl,--no-as-needed", runtime)

    source = ort_tree.write(root / "toy source", deps="")
    (source / "tools/ci_build").mkdir(parents=True)
    (source / "tools/ci_build/build.py").write_text(
        _BUILD_PY.format(wheel=str(toy_ort.wheel(ready, "1.28.2")), fault=str(fault))
    )

    ninja = f"#!{os.path.realpath(sys.executable)}\n" + _NINJA.format(
        conv=ort_tree.CONV, ready=str(ready), fault=str(fault)
    )
    for project, version in {
        "cmake": "3.31.10",
        "numpy": "2.9",
        "packaging": "999",
        "setuptools": "999",
        "wheel": "999",
    }.items():
        toy_ort.pack(index, {f"{project}.py": b""}, version, project)
    with zipfile.ZipFile(toy_ort.pack(index, {}, "1.13.2", "ninja"), "a") as wheel:
        script = zipfile.ZipInfo("ninja-1.13.2.data/scripts/ninja")
        script.external_attr = 0o100755 << 16
        wheel.writestr(script, ninja)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.setenv("CUDA_HOME", str(cuda))
    monkeypatch.setattr("ortpatch.host.cuda.host_prefixes", lambda: [cuda])  # Never this machine's own.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("ORTPATCH_WORK", str(root / "plain"))
    return ToyBuild(source, cuda, fault)


def skip_pip(root, monkeypatch):
    """pip takes two thirds of a toy build. test_cmake_route.py and test_faults.py keep it."""

    def new_environment(index, python, folder, requirements, name, wheels=()):
        venv.create(folder, symlinks=True)
        (site,) = folder.glob("lib/*/site-packages")
        for wheel in wheels or (root / "index").glob("*.whl"):
            if wheels or not wheel.name.startswith("onnxruntime"):
                shutil.unpack_archive(wheel, site, "zip")
        for script in site.glob("*.data/scripts/*"):
            script.rename(folder / "bin" / script.name).chmod(0o755)
        return folder / "bin/python"

    monkeypatch.setattr("ortpatch.fetch.index.Index.new_environment", new_environment)
    monkeypatch.setattr("ortpatch.fetch.choice.pip_settings", dict)
