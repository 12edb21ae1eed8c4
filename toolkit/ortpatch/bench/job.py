"""What the toolkit asks of a worker, and what comes back. Both sides import this, so it stays light."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Tensor:
    """How to make one input: from a recording, from given values, or at random."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    recording: str | None = None
    values: tuple[float, ...] | None = None
    bounds: tuple[float, float] | None = None


Feed = tuple[Tensor, ...]


@dataclass(frozen=True)
class Trial:
    """One session and its runs."""

    model: str
    outputs: tuple[str, ...]
    warmup: tuple[Feed, ...]
    runs: tuple[Feed, ...]
    options: dict[str, str] = field(default_factory=dict)
    optimization: str = "basic"
    seed: int = 0
    keep_outputs: str | None = None  # An .npz file to write.
    deterministic: bool = False


@dataclass(frozen=True)
class Job:
    device: str
    counter: str
    runtime: str
    query: str
    cudnn: str
    libraries: tuple[str, ...]
    site: str | None = None
    c_api: str | None = None
    trials: tuple[Trial, ...] = ()
    probe: str | None = None
    probe_graphs: int = 0
    breakdown: bool = False


class Fingerprint(NamedTuple):
    """One run's outputs, with the fields of `results.Output`."""

    sha256: str
    shapes: list[list[int]]
    sketch: list[float]
    parts: int
    exact: str


@dataclass
class Outcome:
    """What a trial measured. Lists have one item for each measured run."""

    error: str | None = None
    queries: list[int] = field(default_factory=list)
    plans: list[int] = field(default_factory=list)
    warmup_plans: list[int] = field(default_factory=list)  # One item for each warm-up run.
    executions: list[int] = field(default_factory=list)
    search_modes: list[str] = field(default_factory=list)
    session_ms: float = 0
    first_run_ms: float = 0
    run_ms: list[float] = field(default_factory=list)
    user_ms: float = 0
    system_ms: float = 0
    query_ms: float = 0
    cudnn_ms: dict[str, float] = field(default_factory=dict)
    outputs: list[Fingerprint] = field(default_factory=list)


@dataclass
class Reply:
    outcomes: list[Outcome]
    live: bool  # The counter saw the query that every provider makes when it starts.
    libraries: list[str]
    query_us: float | None = None
