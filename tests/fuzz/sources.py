"""Targets: the text that people write. That is matrix files, patches, series, deps.txt and C++."""

import functools
from pathlib import Path

import yaml

from fakes import ort_tree
from fuzz.damage import write
from fuzz.stored import FORMATS
from ortpatch.config import reader
from ortpatch.source import fix, patchfile, pin, series
from ortpatch.source.trees import Tree
from ortpatch.support import resources
from ortpatch.support.errors import as_ours

_FIX = (resources.PATCHES / f"{patchfile.FIX}.patch").read_bytes()
_MOVES = f"""\
Versions: >=1.20,<2
Needs: Create

diff --git a/{ort_tree.CONV} b/moved.cc
similarity index 100%
rename from {ort_tree.CONV}
rename to moved.cc
diff --git a/new.sh b/new.sh
new file mode 100755
index 0000000..587be6b
--- /dev/null
+++ b/new.sh
@@ -0,0 +1 @@
+x
\\ No newline at end of file
""".encode()
_PLAIN = b"--- a/VERSION_NUMBER\t2026-01-01\n+++ b/VERSION_NUMBER\n@@ -1 +1 @@\n-1.28.2\n+1.28.3\n"
_CPP = b"""\
#if 0
void Old() { graph::Graph unused; }
#elif defined(NEW)
template <class T> Status Create(const char* name = R"x(a "{" )x") {  // It's "made" here.
  s_.graph = std::make_unique<graph::Graph>(); /* Then: */
  auto& alias = *s_.graph;
  s_.graph->set_io_data_type(kind).set_sm_version(1'0 * prop.major);
  if (ready) { Use(s_.graph, '}'); }
  return alias.check_support(handle);
}
#endif
"""


@functools.cache
def _matrix_files():
    texts = [file.read_bytes() for file in (resources.MATRIX, *sorted(FORMATS.glob("*/matrix.yaml")))]
    return [(text, yaml.safe_load(text)) for text in texts]


def matrix_file(damage):
    text, document = damage.choice(_matrix_files())
    if damage.random() < 0.5:
        content = damage.choice([damage.text, damage.text, damage.raw])(text)
    else:
        content = yaml.safe_dump(damage.tree(document), default_flow_style=damage.random() < 0.5).encode()
    write({"matrix.yaml": content})
    matrix = reader.read(Path("matrix.yaml"))
    assert all(build.baseline in (None, *matrix.builds) for build in matrix.builds.values())


@as_ours()  # As every command does. A name in a series may be too long for the system.
def patches(damage):
    damage.choice([_patch, _patch, _series, _deps, _cpp, _cpp])(damage)


def _classify(name):
    tree = Tree(root=ort_tree.write(Path("ort").absolute()))
    _, outcomes = series.classify(tree, "1.28.2", patchfile.load([name], Path.cwd()))
    series.require_usable(outcomes)


def _patch(damage):
    content = damage.choice([_FIX, _MOVES, _PLAIN])
    write({"mine.patch": damage.choice([damage.text, damage.text, damage.raw])(content)})
    _classify("mine.patch")


def _series(damage):
    listed = damage.text(b"# Mine.\nset-sm-version\ninner.series  # Nested.\n")
    write({"mine.series": listed, "inner.series": b"plain.patch\n", "plain.patch": _PLAIN})
    _classify("mine.series")


def _deps(damage):
    write({pin.DEPS: damage.choice([damage.text, damage.raw])(f"# Pins.\n{ort_tree.PIN}".encode())})
    pin.frontend_version(Tree(root=Path.cwd()))


def _cpp(damage):
    write({"conv.cc": damage.text(damage.choice([_CPP, ort_tree.STOCK.encode()]))})
    fix.in_tree(Tree(root=Path.cwd()), ["conv.cc"])
