"""A toy ORT wheel. Its provider calls CUDA and cuDNN, rightly or in chosen wrong ways."""

import base64
import hashlib
import json
import subprocess
import sysconfig
import zipfile
from pathlib import Path

from fakes import compiled
from ortpatch.host import cuda

PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
_PROVIDER_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#define TEXT(x) #x
#define NAME(x) TEXT(x)
int QUERY(void *, int), cudnnBackendExecute(void);
int cudnnBackendCreateDescriptor(int, void **), cudnnBackendSetAttribute(void *, int, int, long, void *);
static char properties[2048];
int ask(void *out, int device) { return QUERY(out, device); }
void start(void) { if (!SILENT) ask(properties, 0); }
void run(int changed, int mode) {
  void *descriptor;
  if (changed) {
    cudnnBackendCreateDescriptor(5, &descriptor);
    cudnnBackendSetAttribute(descriptor, 200, 0, 1, &mode);
    int (*query)(void *, int) = QUERY;
    if (BY_DLSYM) query = dlsym(dlopen(NAME(RUNTIME), RTLD_LAZY), NAME(QUERY));
    if (AFFECTED) query(properties, 0);
  }
  for (int node = 0; ON_CUDNN && node < 100; node++) cudnnBackendExecute(); /* More than any model has. */
}
#if ATTENTION
const char operator[] = "MultiHeadAttention";
int cudaSetDevice(int), __cudaPopCallConfiguration(void);
void attend(int changed, int on_cudnn) {
  void *descriptor;
  cudaSetDevice(0);
  if (STRAY) ask(properties, 0), __cudaPopCallConfiguration();
  if (!on_cudnn) return (void)__cudaPopCallConfiguration();
  for (int step = 0; changed && step < 2; step++) {
    if (ATTENTION == 2) ask(properties, 0);
    cudnnBackendCreateDescriptor(step ? 5 : 41, &descriptor);
  }
  cudnnBackendCreateDescriptor(16, &descriptor);
  cudnnBackendExecute();
}
#endif
"""
_PACKAGE = """\
__version__ = "{version}"
import ctypes, os, time
class SessionOptions:
    use_deterministic_compute = False
class GraphOptimizationLevel:
    ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_ALL = range(4)
class InferenceSession:
    def __init__(self, model, options, providers, **rest):
        self.provider = ctypes.CDLL(os.path.dirname(__file__) + "/capi/libonnxruntime_providers_cuda.so")
        self.provider.start()
        self.attends = "attention" in os.path.basename(model) and hasattr(self.provider, "attend")
        self.on_cudnn = os.environ.get("ORT_ENABLE_CUDNN_FLASH_ATTENTION") != "0"
        self.deterministic = options.use_deterministic_compute
        (self.name, options), self.shapes = providers[0], None
        self.mode = {{"HEURISTIC": 3, "DEFAULT": 2}}.get(options.get("cudnn_conv_algo_search"), 1)
        {on_start}
    def disable_fallback(self): pass
    get_inputs = get_outputs = lambda self: []
    def get_providers(self): return [self.name]
    def run(self, names, feed):
        shapes = [getattr(value, "shape", None) for value in feed.values()]
        if self.attends:
            self.provider.attend(shapes != self.shapes, self.on_cudnn)
        else:
            self.provider.run(shapes != self.shapes, self.mode)
        self.shapes, y = shapes, next(iter(feed.values())) * 2
        {on_run}
        return [y]
"""
_FATBIN = """
__attribute__((section(".nv_fatbin"), used, aligned(8)))
static const unsigned machine_code[] = {0xBA55ED50, 0x100001, 32, 0, 2, 32, 0, 0, 0, 0, 0, %d};
"""


def library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-w", f"-Wl,-soname,{path.name}", "-o", path, "-xc", "-", "-xnone"]
    key = (path.name, source, *(flag.read_bytes() if isinstance(flag, Path) else flag for flag in flags))
    compiled.once(key, path, lambda: subprocess.run([*command, *flags], input=source.encode(), check=True))
    return path


def versioned(path, source):
    script = path.with_suffix(".map")
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(f"{path.name} {{ global: *; }};")
    return library(path, source, "-Xlinker", "--version-script", "-Xlinker", script)


def provider(
    folder,
    affected=True,
    major=13,
    by_dlsym=False,
    on_cudnn=True,
    silent=False,
    static=False,
    attention=None,
    stray=False,
    flags=(),
    code_for=None,
):
    query, runtime = cuda.QUERY[major], cuda.runtime_soname(major)
    stub = f"int {query}(void *out, int device) {{ return 0; }}"
    stub += " int cudaSetDevice(){} int __cudaPopCallConfiguration(){}"
    cudnn = (
        "int cudnnBackendExecute(){} int cudnnBackendCreateDescriptor(){} int cudnnBackendSetAttribute(){}"
    )
    links = [versioned(folder / "stubs" / cuda.CUDNN, cudnn)]
    links += [] if static else [versioned(folder / "stubs" / runtime, stub)]
    switches = {"AFFECTED": affected, "BY_DLSYM": by_dlsym, "ON_CUDNN": on_cudnn, "SILENT": silent}
    switches |= {"ATTENTION": [None, "plans", "queries"].index(attention), "STRAY": stray}
    defines = [f"-D{name}={value:d}" for name, value in switches.items()] + [
        f"-DQUERY={query}",
        f"-DRUNTIME={runtime}",
    ]
    # Like any real provider, it needs at least glibc 2.14.
    copying = "\nvoid *memcpy(); void copy(void *a, void *b, long n) { memcpy(a, b, n); }\n"
    return library(
        folder / "libonnxruntime_providers_cuda.so",
        _PROVIDER_SOURCE + copying + (stub if static else "") + (_FATBIN % code_for if code_for else ""),
        *defines,
        *links,
        *flags,
    )


def files(folder, version="1.28.0", on_start="pass", on_run="pass", **kind):
    content = provider(folder, **kind).read_bytes()
    return {
        "onnxruntime/__init__.py": _PACKAGE.format(
            version=version, on_start=on_start, on_run=on_run
        ).encode(),
        f"onnxruntime/capi/onnxruntime_pybind11_state{sysconfig.get_config_var('EXT_SUFFIX')}": content,
        PROVIDER: content,
    }


def pack(folder, members, version="1.28.0", project="onnxruntime_gpu", more_metadata=""):
    info = f"{project}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{more_metadata}"
    members = members | {
        f"{info}/METADATA": metadata.encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    }
    hashes = {
        name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
        for name, data in members.items()
    }
    record = "".join(f"{name},sha256={hashes[name].decode()},{len(data)}\n" for name, data in members.items())
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{project}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (members | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}).items():
            archive.writestr(name, data)
    return path


def wheel(folder, version="1.28.0", **kind):
    return pack(folder, files(folder / f"parts-{version}", version, **kind), version)


def claiming(folder, attention=None, **claims):
    """A wheel whose provenance says that ortpatch compiled it."""
    members = files(folder / "parts", attention=attention)
    record = {"schema": 1, "ortpatch": "0", "key": "k", "route": "whole", "ort_version": "1.28.0"}
    record |= {"provider_sha256": hashlib.sha256(members[PROVIDER]).hexdigest(), **claims}
    members["onnxruntime_gpu-1.28.0.dist-info/ortpatch.json"] = json.dumps(record).encode()
    return pack(folder, members)
