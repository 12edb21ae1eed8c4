"""What the toolkit asks of a worker, and what comes back. Both sides import this, so it stays light."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ortpatch.workloads.tensors import Array, Fingerprint
from ortpatch.workloads.trials import Trial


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


class Scenario(NamedTuple):
    """A session for the recorder, and how its cuDNN and ORT's plan cache behave meanwhile."""

    trial: Trial
    tensor_core: int  # How many of the best candidates claim to use tensor cores.
    refuse_fused: bool
    cache_size: int


@dataclass
class Readings:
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
    kept: list[Array] = field(default_factory=list)  # Every output of every run, if the trial asks.


@dataclass
class Reply:
    readings: list[Readings]
    live: bool  # The counter saw the query that every provider makes when it starts.
    libraries: list[str]
    query_us: float | None = None
