"""A tree with ORT's layout, whose convolution files are the context of our own patch."""

import subprocess

from ortpatch.support import resources

NN = "onnxruntime/core/providers/cuda/nn"
CONV, TRANSPOSE = f"{NN}/conv.cc", f"{NN}/conv_transpose.cc"
PIN = "cudnn_frontend;https://frontend.invalid/v1.24.0.zip;a55a1980bf5c57692d66ae7bc3b39798f5535e1f\n"
_HUNK = (resources.PATCHES / "set-sm-version.patch").read_text().split("@@\n")[1].split("diff --git")[0]
SITE = "".join(f"{line[1:]}\n" for line in _HUNK.splitlines() if line.startswith(" "))
STOCK = f"// top\nvoid Create() {{\n{SITE}  }}\n  /* s_.cudnn_fe_bias_graph->set_sm_version(90); */\n}}\n"


def write(root, version="1.28.2", conv=STOCK, deps=PIN):
    for name, text in {
        "VERSION_NUMBER": f"{version}\n",
        "cmake/deps.txt": deps,
        CONV: conv,
        TRANSPOSE: conv,
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=root, text=True).strip()


def commit(root, message):
    git(root, "add", "-A")
    git(root, "commit", "-qm", message)
    return git(root, "rev-parse", "HEAD")


def repository(root):
    """v1.19.0 is from before the frontend, v1.28.9 is stock, and main has the fix in other words."""
    write(root, "1.19.0", conv="// no graphs yet\n", deps="")
    git(root, "init", "-qb", "main")
    commit(root, "old")
    git(root, "tag", "v1.19.0")
    commit(write(root, "1.28.9"), "stock")
    git(root, "tag", "-a", "-m", "release", "v1.28.9")
    commit(
        write(
            root,
            "1.33.0",
            conv="auto plan = Plan<graph::Graph>();\nplan->graph\n    ->set_sm_version(Sm(prop));\n",
        ),
        "fix",
    )
    return root
