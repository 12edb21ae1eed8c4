"""What the toolkit asks of a worker, and what comes back. Both sides import this, so it stays light."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import Array, Fingerprint

CACHE_SIZE_VARIABLE = "ORT_CUDA_CONV_PLAN_CACHE_SIZE"
CHOICE_CACHE_VARIABLE = "ORTPATCH_CHOICE_CACHE_MB"


@dataclass(frozen=True)
class Job:
    """Where a worker finds a device's libraries, and the ORT to run on them."""

    computes: bool
    counter: str  # The path of the counter's library.
    runtime: str  # That of CUDA's runtime.
    query: str  # The symbol of cudaGetDeviceProperties in that runtime.
    cudnn: str
    libraries: tuple[str, ...]
    env: dict[str, str]
    site: str | None = None  # The folder that holds ORT's Python package, if that is to be used.
    c_api: str | None = None  # Otherwise, libonnxruntime.so is.
    python: tuple[str, ...] = ()  # The command of another Python, if ours cannot load this ORT.
    gpu: str | None = None  # Its UUID.


@dataclass(frozen=True)
class Conditions:
    """How the transcriber's cuDNN, and ORT's plan cache, behave during a session."""

    engine_configs: int = 3  # How many the heuristic lists.
    # Each of these is a number of engine configs, counted from the best.
    tensor_core: int = 1  # They claim to use tensor cores.
    compiled: int = 0  # They claim to compile at run time.
    suspect: int = 0  # They claim every other numerical note, and a vast workspace.
    unsized: int = 0  # They cannot tell their workspace.
    refused: int = 0  # Their plans fail to build.
    # Each of these lists values of ORT's cudnn_conv_algo_search.
    only_tensor_cores_in: tuple[str, ...] = ()  # There, every engine config uses tensor cores.
    empty_in: tuple[str, ...] = ()  # There, the heuristic lists none.
    refuse_fused: bool = False  # Whether the plan of a fused graph fails to build.
    rank_fused: bool = True  # If not, a fused graph has no engine config.
    cache_size: int = 512


class Scenario(NamedTuple):
    spec: SessionSpec
    conditions: Conditions


class Tally(NamedTuple):
    """What the counter saw in some stretch of time. `queries` and `plans` include attention's."""

    queries: int = 0
    plans: int = 0
    attention_queries: int = 0
    attention_plans: int = 0
    executions: int = 0  # By cuDNN.
    launches: int = 0  # Of ORT's own kernels.
    searches: int = 0


def added(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


@dataclass
class Readings:
    """What a session measured. Lists have one item for each measured run."""

    error: str | None = None
    runs: list[Tally] = field(default_factory=list)
    warmup: list[Tally] = field(default_factory=list)  # One for each warm-up run.
    startup: list[Tally] = field(default_factory=list)  # One for each session: its making, and its warm-up.
    search_modes: list[str] = field(default_factory=list)
    session_ms: float = 0
    first_run_ms: float = 0
    run_ms: list[float] = field(default_factory=list)
    user_ms: float = 0
    system_ms: float = 0
    query_ms: float = 0
    cudnn_ms: dict[str, float] = field(default_factory=dict)
    host_mb: float | None = None
    gpu_mb: float | None = None
    host_growth_mb: float | None = None
    outputs: list[Fingerprint] = field(default_factory=list)
    kept: list[Array] = field(default_factory=list)  # Every output of every run, if the session asks.


@dataclass
class Reply:
    readings: list[Readings]
    live: bool  # The counter saw the query that every provider makes when it starts.
    libraries: list[str]
    query_us: float | None = None
