"""Debian's arm64 in a folder, entered as if it were the machine.

    PYTHONPATH=tests python tests/aarch64/arm_debian.py ROOT COMMAND...

qemu starts its programs through a binfmt_misc that belongs to a private namespace, so nothing of the host is
changed. That needs Linux 6.7, and the packages mmdebstrap and qemu-user-static.
"""

import os
import subprocess
import sys
from pathlib import Path

from distributions import debian_root
from ortpatch.fetch import debian
from ortpatch.host import emulation

PACKAGES = "base-files,bash,coreutils,dash,findutils,grep,sed,libc-bin,g++,git,patch,python3-dev,python3-venv"
_REGISTRATION = "/usr/lib/binfmt.d/qemu-aarch64.conf"
_EMULATE = f"""mount -t binfmt_misc none "$root/binfmt"
cat {_REGISTRATION} > "$root/binfmt/register"
mount --bind "$root/cpuinfo" "$root/proc/cpuinfo"
"""


def create(root):
    """The packages are only unpacked, so the one link that their scripts would make is made here."""
    if not (root / "cpuinfo").exists():
        command = ["mmdebstrap", "--quiet", "--variant=extract", "--arch=arm64", f"--include={PACKAGES}"]
        subprocess.run([*command, "bookworm", root, debian.mirror(None)], check=True)
        (root / "usr/bin/c++").symlink_to("g++")
        (root / "binfmt").mkdir()
        (root / "cpuinfo").write_text(emulation.cpuinfo(os.cpu_count()))


def inside(root, folder, command, shared=()):
    return debian_root.inside(root, folder, command, shared, _EMULATE)


if __name__ == "__main__":
    top = Path(sys.argv[1]).absolute()
    create(top)
    sys.exit(subprocess.call(inside(top, Path.cwd(), sys.argv[2:])))
