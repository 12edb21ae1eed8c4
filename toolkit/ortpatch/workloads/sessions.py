"""A session to run, and how to make its inputs.

The worker imports this in the user's Python, so it may need nothing but Python 3.10 and numpy.
"""

import itertools
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tensor:
    """How to make one input: from an .npz file, from given values, or at random."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    npz_file: str | None = None
    values: tuple[float, ...] | None = None
    bounds: tuple[float, float] | None = None


Feed = tuple[Tensor, ...]
SEARCH = "cudnn_conv_algo_search"
ATTENTION_VARIABLE = "ORT_ENABLE_CUDNN_FLASH_ATTENTION"  # At 0, attention runs on ORT's own kernels.


def bars_tf32(options: dict[str, str]) -> bool:
    """Whether the options turn TF32 off. Unrepaired ORT may use it even so, in its HEURISTIC search."""
    return options.get("use_tf32", "").lower() in ("0", "false")


@dataclass(frozen=True)
class SessionSpec:
    """One session and its runs."""

    model: str
    outputs: tuple[str, ...]
    warmup: tuple[Feed, ...]
    runs: tuple[Feed, ...]
    options: dict[str, str] = field(default_factory=dict)
    optimization: str = "basic"
    seed: int = 0
    keep_outputs: bool = False
    deterministic: bool = False
    # A replay unrolls a model's loop into several of `runs`. This gives their number for each of the model's
    # runs, and is empty if that is always one.
    turns: tuple[int, ...] = ()
    cpu_answers: str | None = None  # A folder with what the CPU gives for each distinct run.

    def whole_runs(self) -> list[tuple[Feed, ...]]:
        feeds = iter(self.runs)
        return [tuple(itertools.islice(feeds, count)) for count in self.turns or [1] * len(self.runs)]
