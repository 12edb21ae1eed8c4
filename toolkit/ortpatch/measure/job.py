"""What the toolkit asks of a worker, and what comes back. Both sides import this, so it stays light."""

from dataclasses import dataclass, field

from ortpatch.workloads.tensors import Fingerprint
from ortpatch.workloads.trials import Trial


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


@dataclass
class Reply:
    outcomes: list[Readings]
    live: bool  # The counter saw the query that every provider makes when it starts.
    libraries: list[str]
    query_us: float | None = None
