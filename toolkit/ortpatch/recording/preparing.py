"""Makes the copy of a model that a shape tracer runs. The recorder starts this as a process of its own,
because loading onnx or a model holds the GIL. That would stall the recorder, and with it the program."""

import pickle
import sys
from pathlib import Path

from ortpatch.recording import instrumentation, pruning
from ortpatch.recording.draft import DraftModel
from ortpatch.recording.shape_tracer import Prepared
from ortpatch.workloads import model as models


def prepare(
    content: bytes, name: str, sha256: str, optimized: bool, folder: str, replaced_weights: list[str]
) -> Prepared:
    model = models.parse(content, name)
    may_fuse = optimized and models.attention_nodes(model) and not models.has_fused_attention(model)
    instrumented = instrumentation.instrument(model, optimized)
    warnings = [
        f"{name} has convolutions or attention in {where}, which are left out."
        for where in instrumented.left_out
    ]
    if may_fuse:
        warnings.append(
            f"ORT may fuse parts of {name} into attention, which is left out. Use `bench --model`."
        )
    if instrumented.has_unsure_pad:
        warnings.append(f"ORT may fold a Pad of {name} into its Conv, and a replay does not.")
    if not instrumented.nodes:
        return Prepared(warnings)
    pruned = pruning.prune(model, Path(folder))
    if pruned.is_random:
        warnings.append(f"Random numbers decide shapes in {name}, so its recorded lengths are another draw.")
    if not pruned.deciding_weights.isdisjoint(replaced_weights):
        warnings.append(
            f"The program gives weights that decide shapes in {name}. Those in its file were used."
        )
    draft_model = DraftModel(name, sha256, instrumented.opset, instrumented.nodes, instrumented.node_indices)
    return Prepared(warnings, draft_model, pruned)


def main() -> None:
    while True:
        request = pickle.load(sys.stdin.buffer)
        try:
            answer: Prepared | str = prepare(*request)
        except Exception as error:
            answer = str(error) or type(error).__name__
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()
