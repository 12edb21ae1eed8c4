"""A build tree. Its sources are made to match each build by content, so only what differs compiles again."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.compile.arguments import DRIVER_STUB, PROTOC
from ortpatch.compile.toolchain import Toolchain
from ortpatch.ort import elf
from ortpatch.source.mirror import mirror
from ortpatch.source.trees import File, Pinned, Sources
from ortpatch.support import platforms, progress
from ortpatch.support.errors import InputError, OrtpatchError
from ortpatch.support.files import key_of, link, walk, write_text
from ortpatch.support.paths import require_writable, with_home

_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)
_INTERFACE = """add_library({name} INTERFACE)
target_include_directories({name} INTERFACE ${{CMAKE_CURRENT_SOURCE_DIR}}/include)
"""
# For headers that come without CMake files. Newer frontends call NVRTC, which older ORT does not link.
_HEADER_ONLY = {
    "cudnn_frontend": _INTERFACE.format(name="cudnn_frontend")
    + "target_link_libraries(cudnn_frontend INTERFACE CUDA::nvrtc)\n",
    "mp11": _INTERFACE.format(name="boost_mp11") + "add_library(Boost::mp11 ALIAS boost_mp11)\n",
}


@dataclass(frozen=True)
class Workspace:
    store: Store
    root: Path

    @property
    def build(self) -> Path:
        return self.root / "build" / "Release"

    @property
    def log(self) -> Path:
        return self.root / "build.log"

    def archive(self, name: str, pin: Pinned) -> Path:
        """CMake wants an ending that it knows, and then tells the format from the content."""
        return self.root / "archives" / f"{name}-{pin.sha1[:12]}.zip"

    def lay_out(self, sources: Sources, toolchain: Toolchain, driver: Path) -> None:
        """Makes the tree hold exactly these sources, the toolchain, and the driver's link stub."""
        # Each line of deps.txt is pointed at a link in this tree. So CMake never goes to the network, and
        # never meets a path with a space or an accent, which it cannot read from that file.
        pins = "".join(
            f"{name};{self.archive(name, pin)};{pin.sha1}\n" for name, pin in sources.archives.items()
        )
        mirror(
            self.store,
            sources.ort.changed({"cmake/deps.txt": File(content=pins.encode())}),
            self.root / "src",
        )
        for name, pin in sources.archives.items():
            if pin.file:
                link(self.archive(name, pin), pin.file)
        for name, tree in sources.dependencies.items():
            if name in _HEADER_ONLY and tree.read("CMakeLists.txt") is None:
                tree = tree.changed({"CMakeLists.txt": File(content=_HEADER_ONLY[name].encode())})
            mirror(self.store, tree, self.root / "deps" / name)
        links = {"cuda": toolchain.cuda_home, "cudnn": toolchain.cudnn_home, DRIVER_STUB: driver}
        links |= {f"deps/{name}": tree.root for name, tree in sources.prefixes.items()}
        for name, target in links.items():
            link(self.root / name, target)
        if PROTOC in sources.dependencies:
            self._wrap_protoc(self.root / "deps" / PROTOC)

    def drop_damaged_objects(self) -> None:
        """A machine that goes down leaves files that are cut short, and that ninja takes for up to date."""
        for name, entry in list(walk(self.build)):
            file = Path(entry.path)
            if name.endswith((".o", ".so")) and not entry.is_symlink() and elf.is_cut_short(file):
                progress.note(f"{file.name} in the build tree is damaged; making it again.")
                file.unlink()

    def require_space(self, gigabytes: int) -> None:
        free = shutil.disk_usage(self.root).free >> 30
        if free < gigabytes:
            raise OrtpatchError(
                f"This build needs about {gigabytes} GB under {self.root}, and {free} GB is free.",
                "Run `ortpatch cache prune`, or set ORTPATCH_CACHE to a larger disk.",
            )

    def _wrap_protoc(self, prefix: Path) -> None:
        """A protoc that is unpacked from a system's packages needs to be shown its libraries."""
        libraries = f"{prefix}/lib:{prefix}/lib/{platforms.this().triplet}"
        script = f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {prefix}/bin/protoc "$@"\n'
        wrapper = self.root / "protoc"
        # Writing it again would give it a new time, and ninja would then generate every header again.
        if not wrapper.exists() or wrapper.read_text() != script:
            write_text(wrapper, script)
        wrapper.chmod(0o755)


@contextmanager
def occupy(store: Store, key: str) -> Iterator[Workspace]:
    """The build tree of this key, locked against other runs."""
    root = store.path("work", key)
    if not _PLAIN_PATH.fullmatch(str(root)):
        # ORT's CMake and nvcc break on spaces, and resolve links, so the tree itself must be elsewhere.
        elsewhere = Path(with_home(os.environ.get("ORTPATCH_WORK") or f"/var/tmp/ortpatch-{os.getuid()}"))
        require_writable(elsewhere, "ORTPATCH_WORK")
        elsewhere.mkdir(mode=0o700, parents=True, exist_ok=True)
        if elsewhere.lstat().st_uid != os.getuid() or not _PLAIN_PATH.fullmatch(str(elsewhere.resolve())):
            raise InputError(
                f"{elsewhere} cannot hold a build tree.", "Set ORTPATCH_WORK to a plain path that you own."
            )
        real = elsewhere.resolve() / key_of(root)
        with store.lock("work", key):
            link(root, real)
        root = real
    with store.lock("work", key):
        root.mkdir(parents=True, exist_ok=True)
        os.utime(root)  # Pruning the cache by age reads this.
        yield Workspace(store, root)
