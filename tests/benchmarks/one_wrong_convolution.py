"""Installs a `--fastest` repair that makes some convolutions 1% too large. `doctor --accept` must reject it.

Those are the ones whose weights have the given shape. Choose one that a single node of the model has.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import ortpatch

SET = "  return proxy_set(descriptor, &(struct setting){attribute, type, count, values});\n"
# The frontend describes the weights, names them in the operation, and then sets its factor alpha.
FAULT = """
  enum { FORWARD_ALPHA = 700 };
  static __thread void *weights, *operation;
  static const float wrong_alpha = 1.01f;
  const int64_t *dims = values;
  if (attribute == TENSOR_DIMENSIONS) {
    int64_t size = 1;
    for (int axis = 0; axis < count; axis++) size *= dims[axis];
    if (dims[0] == %d && dims[1] == %d && size == %d) weights = descriptor;
    else if (weights == descriptor) weights = NULL;
  }
  if (attribute == FORWARD_WEIGHTS) operation = *(void *const *)values == weights ? descriptor : NULL;
  if (attribute == FORWARD_ALPHA && descriptor == operation) {
    values = &wrong_alpha;
    if (log_is_on()) log_line("a convolution is made 1%%%% too large.");
  }
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="an unpacked wheel, which is changed in place")
    parser.add_argument("weights", help="their shape, such as 256x512x1x1")
    asked = parser.parse_args()
    dims = [int(size) for size in asked.weights.split("x")]
    with tempfile.TemporaryDirectory() as scratch:
        toolkit = shutil.copytree(Path(ortpatch.__file__).parent, Path(scratch, "ortpatch"))
        hooks = toolkit / "native/shipped/hooks.c"
        before, after = hooks.read_text().split(SET)
        hooks.write_text(before + FAULT % (dims[0], dims[1], math.prod(dims)) + SET + after)
        command = [sys.executable, "-m", "ortpatch", "hotfix", "--install", "--fastest", asked.folder]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": scratch}, check=True)


if __name__ == "__main__":
    main()
