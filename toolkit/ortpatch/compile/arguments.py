"""The arguments for ORT's `build.py`. Both routes configure alike, so they share their objects."""

import re
from dataclasses import dataclass
from pathlib import Path

from ortpatch.source.trees import Sources, Tree
from ortpatch.support import platforms

PROTOC = platforms.this().protoc
LEAN_COSTS = (
    "The lean profile has no contrib operators (com.microsoft.*: fused attention, quantised MatMul, "
    "FusedConv) and no flash or memory-efficient attention. Models that hold them will not run on the GPU."
)
LEAN_GRAFT_COSTS = (
    "Its official core still fuses into contrib operators, so create sessions with ORT_ENABLE_BASIC."
)
LEAN_WHOLE_COSTS = "Its core lacks the NHWC operators, so prefer_nhwc=1 fails, and so does conformance."
WHOLE_COSTS = (
    "Unlike an official wheel, a whole wheel has no TensorRT provider. A graft keeps the official one."
)
_LEAN_OFF = (
    "FLASH_ATTENTION",
    "LEAN_ATTENTION",
    "MEMORY_EFFICIENT_ATTENTION",
    "FPA_INTB_GEMM",
    "FP4_QMOE",
    "INT4_KV_CACHE",
    "FP8_KV_CACHE",
)
# For a tree whose CMake files do not say. Otherwise FetchContent's name is the one in deps.txt.
_CONTENT_NAMES = {"json": "nlohmann_json", "microsoft_gsl": "gsl", "pybind11": "pybind11_project"}
# CMake keeps a folder named `stubs` out of run paths, so the provider never looks for the driver there.
DRIVER_STUB = "stubs/libcuda.so"
_ALWAYS = ["--config", "Release", "--cmake_generator", "Ninja", "--skip_tests", "--skip_submodule_sync"]
_ALWAYS += ["--enable_pybind", "--build_shared_lib", "--use_cuda"]
# build.py refuses an option that it does not know, so these go only to the versions that have them.
_WHERE_KNOWN = (["--nvcc_threads", "1"], ["--compile_no_warning_as_error"], ["--allow_running_as_root"])
_DEFINES = {
    "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
    # MLAS's assembly has no stack note, so the linker would ask for an executable stack, and from 2.41
    # glibc refuses to load a library that does.
    "CMAKE_MODULE_LINKER_FLAGS_INIT": "-Wl,-z,noexecstack",
    "CMAKE_SHARED_LINKER_FLAGS_INIT": "-Wl,-z,noexecstack",
    # The plugin has the provider's file name and another interface, so a wheel's core could not load it.
    "onnxruntime_BUILD_CUDA_EP_AS_PLUGIN": "OFF",
    "onnxruntime_BUILD_UNIT_TESTS": "OFF",
    "onnxruntime_USE_TELEMETRY": "OFF",
}
_LEAN = {"onnxruntime_QUICK_BUILD": "ON"} | {f"onnxruntime_USE_{name}": "OFF" for name in _LEAN_OFF}
# Part of a wheel's key. The other arguments follow from inputs that the key has already.
FIXED = (_ALWAYS, _WHERE_KNOWN, _DEFINES, _LEAN)


@dataclass(frozen=True)
class Configuration:
    architectures: tuple[int, ...]
    lean: bool
    cuda_version: str
    ccache: bool


def build_py(work: Path, sources: Sources, configuration: Configuration) -> list[str]:
    """What every call takes, for a workspace at `work`."""
    arguments = ["--build_dir", f"{work}/build", *_ALWAYS, "--cuda_home", f"{work}/cuda"]
    arguments += ["--cudnn_home", f"{work}/cudnn"]
    optional = [["--cuda_version", ".".join(configuration.cuda_version.split(".")[:2])], *_WHERE_KNOWN]
    if configuration.ccache:
        optional.append(["--use_cache"])
    if configuration.lean:
        optional.append(["--disable_contrib_ops"])
    scripts = "".join(sources.ort.text(f"tools/ci_build/{name}") for name in ("build.py", "build_args.py"))
    for option in optional:
        if f'"{option[0]}"' in scripts:
            arguments += option
    if PROTOC in sources.dependencies:
        arguments += ["--path_to_protoc_exe", f"{work}/protoc"]
    defines = _defines(work, sources, configuration)
    return [*arguments, "--cmake_extra_defines", *(f"{name}={value}" for name, value in defines.items())]


def _defines(work: Path, sources: Sources, configuration: Configuration) -> dict[str, str]:
    # Newer ORT adds the suffixes itself. In older ones, "-real" leaves out PTX.
    suffix = "" if sources.ort.read("cmake/external/cuda_configuration.cmake") else "-real"
    defines = {
        "CMAKE_CUDA_ARCHITECTURES": ";".join(f"{arch}{suffix}" for arch in configuration.architectures),
        "CUDA_cuda_driver_LIBRARY": f"{work}/{DRIVER_STUB}",
        **_DEFINES,
    }
    if configuration.lean:
        defines |= _LEAN
    if sources.prefixes:
        defines["CMAKE_PREFIX_PATH"] = ";".join(f"{work}/deps/{name}" for name in sorted(sources.prefixes))
    else:
        # FetchContent prefers a package that is installed on this machine to the version that ORT pins.
        defines["FETCHCONTENT_TRY_FIND_PACKAGE_MODE"] = "NEVER"
    content_names = _CONTENT_NAMES | _declared_names(sources.ort)
    for name in sorted(sources.dependencies.keys() - {PROTOC}):
        defines[f"FETCHCONTENT_SOURCE_DIR_{content_names.get(name, name).upper()}"] = f"{work}/deps/{name}"
    if "safeint" in sources.dependencies:
        defines["safeint_SOURCE_DIR"] = f"{work}/deps/safeint"
    return defines | sources.cmake


def _declared_names(ort: Tree) -> dict[str, str]:
    """FetchContent's name for each name of deps.txt. Eigen's, for one, became Eigen3 in 1.22."""
    scripts = "\n".join(ort.text(name) for name in ort.names("cmake") if name.endswith((".cmake", ".txt")))
    declared = r"(?i:fetchcontent_declare)\s*\(\s*([\w.-]+)[^()]*?\$\{DEP_URL_([\w.-]+)\}"
    return {name: content for content, name in re.findall(declared, re.sub(r"#.*", "", scripts))}
