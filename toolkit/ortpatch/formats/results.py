"""The measurements in `results.json`."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, computed_field

from ortpatch.formats.levels import Speed
from ortpatch.formats.provenance import Provenance
from ortpatch.formats.texts import Message, Redacted
from ortpatch.support.records import Record, Versioned

Pattern = Literal["fixed", "alternating", "unique", "recurring"]
Expectation = Literal["clean", "regressed"]
Status = Literal["ok", "error", "unavailable", "not-observable"]
# "trace" and "recording" replay only a model's convolutions and attention. A trace is taken on the CPU.
Source = Literal["model", "trace", "recording"]
Count = Annotated[int, Field(ge=0, lt=1 << 63)]
Milliseconds = Annotated[float, Field(ge=0, lt=1e15)]
Mebibytes = Annotated[float, Field(gt=-1e15, lt=1e15)]
Distance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
DEFAULT_PATTERNS: tuple[Pattern, ...] = ("fixed", "alternating", "unique")
CASES = "cases"  # The pattern of a workload of conformance cases, whose right outputs are known.
RECORDED = "recorded"  # The pattern of a recorded model whose shapes change.


class Counts(Record):
    queries: Count
    plans: Count


class Totals(Counts):
    attention: Counts | None = None  # Attention's share of `queries` and `plans`, where that is known.

    @classmethod
    def of(cls, queries: int, plans: int, attention_queries: int, attention_plans: int) -> Self:
        return cls(
            queries=queries, plans=plans, attention=Counts(queries=attention_queries, plans=attention_plans)
        )

    @property
    def of_convolutions(self) -> Counts:
        """All that is not attention's. So it includes any query that another operator makes."""
        apart = self.attention or Counts(queries=0, plans=0)
        return Counts(queries=self.queries - apart.queries, plans=self.plans - apart.plans)


class Timing(Record):
    session_ms: float
    first_run_ms: float
    run_ms: list[Milliseconds] = Field(min_length=1)
    # `user_ms`, `system_ms` and `query_ms` are totals over the measured runs.
    user_ms: float
    system_ms: float
    query_ms: float
    cudnn_ms: dict[str, float] = {}
    host_mb: Mebibytes | None = None  # The peaks of memory, in MiB.
    gpu_mb: Mebibytes | None = None
    host_growth_mb: Mebibytes | None = None  # Of resident memory, over the measured runs.


class Output(Record):
    """One run's outputs: their hash, and for each a projection that keeps distances."""

    sha256: str
    shapes: list[list[int]]
    sketch: list[float]
    parts: int = Field(1, ge=1, le=1 << 16)  # `sketch` is this many projections, end to end.
    exact: str = ""  # A hash of what rounding cannot excuse: strings, infinities and NaNs.
    # Each output's relative distance from the CPU's answer. Empty if there is none, or it has other shapes.
    from_cpu: list[Distance] = []
    discrete: list[int] = []  # Which of the outputs hold integers or booleans.


class ConformanceCase(Record):
    """How one small model's outputs compared with a reference in float64."""

    name: str
    status: Literal["pass", "fail", "skipped", "ran"]  # "ran": the null device has no outputs to check.
    detail: Message = ""
    error: float | None = None
    tolerance: float | None = None


class Sample(Record):
    """What one fresh process measured."""

    round: int = 0
    control: bool = False  # It is a baseline's second process in its round, which shows the host's noise.
    order: Count = 0  # Its place among the processes that were interleaved with it.
    queries: list[Count]  # One for each measured run, as in `plans`.
    plans: list[Count]
    attention: Counts | None = None  # Attention's share of the sums of `queries` and `plans`.
    searches: Count = 0  # FusedConv's, which time cuDNN's algorithms in place of building a plan.
    startup: Totals | None = None  # In making sessions and warming them up.
    new_shape: Totals | None = None  # In the warm-up run that first met a shape which then recurs.
    search_modes: list[str] = []
    left_on_cpu: list[str] = []  # The operator of each convolution that ORT did not put on CUDA.
    libraries: list[str] = []
    timing: Timing | None = None
    outputs: list[Output] = []
    cases: list[ConformanceCase] = []

    @property
    def totals(self) -> Totals:
        return Totals(queries=sum(self.queries), plans=sum(self.plans), attention=self.attention)


class _Cleaned(Record):
    """`model_copy` cleans no text, so these are validated again as they go into `Results`."""

    model_config = ConfigDict(revalidate_instances="always")


class Result(_Cleaned):
    """What one build measured in one benchmark case, over all of its processes."""

    run: str  # The id of its invocation.
    build: str
    workload: str
    pattern: str
    options: dict[str, str] = {}
    optimization: str = "basic"
    deterministic: bool = False
    device: str
    status: Status
    message: Message = ""
    conflict: bool = False  # The error is a patch that does not fit.
    runs: Count
    convolutions: int | None = None
    attention_nodes: Count = 0
    queries: Count | None = None
    plans: Count | None = None
    attention: Counts | None = None  # Attention's share of `queries` and `plans`, if it was counted.
    searches: Count | None = None
    startup: Totals | None = None
    model_sha256: str | None = None
    shapes: str = ""
    source: Source = "model"
    sessions: list[int] = []  # How many runs each recorded session had.
    # The conformance tolerance of the model's type. It is set only if the CPU gave an answer.
    tolerance: float | None = Field(None, gt=0)
    samples: list[Sample] = []
    own_kernels: list[Sample] = []  # The same runs, with attention on ORT's kernels in place of cuDNN's.

    @property
    def of_convolutions(self) -> Counts:
        return Totals(
            queries=self.queries or 0, plans=self.plans or 0, attention=self.attention
        ).of_convolutions


class BuildRecord(_Cleaned):
    name: str
    expect: Expectation | None = None
    max_plans: dict[str, int] = {}
    baseline: str | None = None
    file: Redacted | None = None
    sha256: str | None = None
    ort_version: str | None = None
    cudnn_frontend: str | None = None
    cuda_major: int | None = None  # Results of ortpatch 0.2.0 and earlier have none.
    provenance: Provenance | None = None
    speed: Speed | None = None

    def may_round_unlike(self, other: "BuildRecord") -> bool:
        """Another version of ORT may choose other kernels, and `fastest` takes other engines."""
        only_one_is_fastest = (self.speed == "fastest") != (other.speed == "fastest")
        return only_one_is_fastest or self.ort_version != other.ort_version


class Machine(Record):
    id: str
    system: str
    cpu: str
    python: str
    gpu: str | None = None
    driver: str | None = None


class Check(Record):
    """The result of any check: a line of `doctor`, or one expectation of a build."""

    name: str
    # "unproved": it was tried, and the evidence could not be had. "skipped": nothing that ran could test it.
    status: Literal["pass", "fail", "unproved", "skipped"]
    detail: Message = ""
    command: str = Field("", exclude=True)  # A command that the user can run to mend a failure.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool | None:
        return {"pass": True, "fail": False}.get(self.status)


class Invocation(Record):
    """One invocation on one machine. Times are compared only within a run."""

    id: str
    started: str
    command: Redacted
    ortpatch: str
    device: str
    stands_for: str = ""  # The GPU and the cuDNN that the null device claims to be.
    attention_setting: str = ""  # What the caller's environment gave ORT_ENABLE_CUDNN_FLASH_ATTENTION.
    machine: Machine
    builds: list[BuildRecord]
    checks: list[Check] = []  # The checks of `doctor --accept` that cannot be worked out from its results.


class Results(Versioned):
    results: list[Result]
    invocations: list[Invocation]
