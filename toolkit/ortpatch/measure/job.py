"""What the toolkit asks of a worker, and what comes back. Both sides import this, so it stays light."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ortpatch.workloads.sessions import SessionSpec
from ortpatch.workloads.tensors import Array, Fingerprint

CACHE_SIZE_VARIABLE = "ORT_CUDA_CONV_PLAN_CACHE_SIZE"


@dataclass(frozen=True)
class Job:
    """Where a worker finds a device's libraries, and the ORT to run on them."""

    computes: bool
    counter: str
    runtime: str
    query: str
    cudnn: str
    libraries: tuple[str, ...]
    env: dict[str, str]
    site: str | None = None
    c_api: str | None = None
    python: tuple[str, ...] = ()  # If ours cannot load it: that of the ORT's environment, or an emulated one.
    gpu: str | None = None  # Its UUID.


@dataclass(frozen=True)
class Conditions:
    """How the transcriber's cuDNN, and ORT's plan cache, behave during a session."""

    candidates: int = 3
    # How many of the best candidates ...
    tensor_core: int = 1  # claim to use tensor cores,
    compiled: int = 0  # claim to compile at run time,
    suspect: int = 0  # claim every other note and a vast workspace,
    unsized: int = 0  # cannot tell their workspace,
    refused: int = 0  # and fail to build.
    # In which of ORT's searches the heuristic ...
    only_tensor_cores_in: tuple[str, ...] = ()  # lists nothing but tensor cores,
    empty_in: tuple[str, ...] = ()  # and lists nothing at all.
    refuse_fused: bool = False
    rank_fused: bool = True  # If not, a fused graph has no candidate.
    cache_size: int = 512


class Scenario(NamedTuple):
    spec: SessionSpec
    conditions: Conditions


class Tally(NamedTuple):
    """What the counter saw in some stretch of time. Attention's counts are part of the first two."""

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
