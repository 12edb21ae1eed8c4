"""Makes the copy of a model that a shadow runs. The recorder starts this as a process of its own, because
loading onnx or a model would stall every thread of the recorder, and with them the program."""

import pickle
import sys
from pathlib import Path

from ortpatch.recording import lightening, probes
from ortpatch.recording.draft import Subject
from ortpatch.recording.shadow import Prepared
from ortpatch.workloads import model as models


def prepare(
    content: bytes, name: str, sha256: str, optimized: bool, folder: str, replaced: list[str]
) -> Prepared:
    model = models.parse(content, name)
    may_fuse = optimized and models.attention_nodes(model) and not models.has_fused_attention(model)
    probed = probes.add(model, optimized)
    warnings = [
        f"{name} has convolutions or attention in {place}, which are left out." for place in probed.unseen
    ]
    if may_fuse:
        warnings.append(
            f"ORT may fuse parts of {name} into attention, which is left out. Use `bench --model`."
        )
    if not probed.nodes:
        return warnings, None
    if (copy := lightening.lighten(model, Path(folder))).is_random:
        warnings.append(f"Random numbers decide shapes in {name}, so its recorded lengths are another draw.")
    if not copy.weights.isdisjoint(replaced):
        warnings.append(
            f"The program gives weights that decide shapes in {name}. Those in its file were used."
        )
    return warnings, (Subject(name, sha256, probed.opset, probed.nodes, probed.places), copy)


def main() -> None:
    while True:
        request = pickle.load(sys.stdin.buffer)
        try:
            answer: Prepared | str = prepare(*request)
        except Exception as error:
            answer = str(error) or type(error).__name__
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()
