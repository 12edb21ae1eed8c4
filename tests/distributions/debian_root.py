"""A bare Debian in a folder, entered as if it were the machine. It has no CUDA toolkit and no driver.

    python tests/distributions/debian_root.py SUITE ROOT COMMAND...

ROOT is made if it is not there, which needs the user root and the package mmdebstrap. The command runs in
the working folder. Of the host, it sees only that, ORTPATCH_CACHE and the settings for the network.
"""

import os
import subprocess
import sys
from pathlib import Path

from ortpatch.fetch import debian

# Debian 13's own GCC is 14. Later ones are too new for nvcc, and have that one beside theirs.
PACKAGES = "g++,g++-14,git,patch,python3-dev,python3-venv,ca-certificates"
_SHARED = [
    "/dev",
    "/proc",
    "/sys",
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/passwd",
    "/etc/ssl",
    "/etc/pip.conf",
]
_ENTER = """set -eu
root=$1 folder=$2; shift 2
while [ "$1" != -- ]; do mount --rbind "$1" "$root$1"; shift; done; shift
{more_mounts}
exec chroot "$root" /usr/bin/env -C "$folder" -u CUDA_HOME -u CUDA_PATH PATH=/usr/bin:/bin HOME=/root "$@"
"""


def create(root, suite):
    if root.is_dir() and any(root.iterdir()):
        return
    # mmdebstrap does not read this machine's settings for apt, and a snapshot mirror needs this one.
    expiry = subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"], text=True)
    options = [f"--aptopt={line}" for line in expiry.splitlines()]
    command = ["mmdebstrap", "--quiet", "--variant=minbase", f"--include={PACKAGES}", *options]
    subprocess.run([*command, suite, root, debian.mirror(None)], check=True)


def inside(root, folder, command, shared=(), more_mounts=""):
    """The command that runs `command` there, in a folder of the host. It sees those `shared` too."""
    places = [place for place in map(Path, [*_SHARED, *shared, folder]) if place.exists()]
    for place in places:
        point = root / place.relative_to("/")
        point.parent.mkdir(parents=True, exist_ok=True)
        point.mkdir(exist_ok=True) if place.is_dir() else point.touch()
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    script = _ENTER.format(more_mounts=more_mounts)
    return [*unshare, "sh", "-c", script, "enter", root, folder, *places, "--", *command]


def main(suite, root, *command):
    create(Path(root).absolute(), suite)
    caches = filter(None, [os.environ.get("ORTPATCH_CACHE")])
    return subprocess.call(inside(Path(root).absolute(), Path.cwd(), command, caches))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[3:] else __doc__)
