"""A recording: the convolutions that a program ran, with their shapes. It holds no weights and no inputs."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, model_validator
from typing_extensions import TypedDict

from ortpatch.errors import InputError
from ortpatch.records import Record, Versioned

FILE = "recording.json"
MAX_BYTES, MAX_RUNS, MAX_SESSIONS = 16 << 20, 20_000, 1_000
# The provider options that change how convolutions are planned. The others may hold addresses.
PLANNING_OPTIONS = r"cudnn_conv\w+|use_tf32|prefer_nhwc|fuse_conv_bias"

Dims = tuple[int, ...]
Text = Annotated[str, Field(max_length=400, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Small = Annotated[int, Field(ge=0, le=1 << 24)]


class Attributes(TypedDict, total=False):
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
    dilations: list[Small]
    group: Small
    output_padding: list[Small]
    output_shape: list[Small]
    pads: list[Small]
    strides: list[Small]


class Convolution(Record):
    op: Literal["Conv", "ConvTranspose"]
    dtype: Literal["float16", "float32", "float64"]
    bias: bool
    attributes: Attributes
    weight: list[Small] | None = None  # Its shape, unless that is computed. Then each call has it.


class Call(NamedTuple):
    convolution: int
    input: Dims
    weight: Dims


class Session(Record):
    options: dict[Annotated[str, Field(pattern=f"^({PLANNING_OPTIONS})$")], Text] = {}
    deterministic: bool = False
    runs: list[NonNegativeInt] = Field(min_length=1)  # Places in `traces`.


class RecordedModel(Record):
    name: Text
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    ort_version: Text
    convolutions: list[Convolution]
    # Each distinct run. A call is its convolution's place, its input's shape, and any computed weight's.
    traces: list[list[list[NonNegativeInt]]]
    sessions: list[Session] = Field(min_length=1)

    def calls(self, trace: int) -> list[Call]:
        return calls(self.convolutions, self.traces[trace])

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if max(run for session in self.sessions for run in session.runs) >= len(self.traces):
            raise ValueError("a run names no trace")
        ranks: dict[int, int] = {}
        for call in itertools.chain.from_iterable(self.traces):
            if not call or call[0] >= len(self.convolutions):
                raise ValueError("a call names no convolution")
            weight = self.convolutions[call[0]].weight
            rank = ranks.setdefault(call[0], len(weight) if weight else len(call) // 2)
            if rank < 3 or len(call) - 1 != rank * (1 if weight else 2):
                raise ValueError("a call's shape does not fit its convolution")
        return self


class Recording(Versioned):
    ortpatch: Text
    models: list[RecordedModel] = Field(min_length=1)
    warnings: list[Text] = []


def calls(convolutions: Sequence[Convolution], trace: Iterable[Sequence[int]]) -> list[Call]:
    found = []
    for number, *dims in trace:
        weight = convolutions[number].weight
        rank = len(weight) if weight else len(dims) // 2
        found.append(Call(number, tuple(dims[:rank]), tuple(weight or dims[rank:])))
    return found


def dump(recording: Recording) -> str:
    return json.dumps(recording.model_dump(), separators=(",", ":"))


def file_of(place: Path) -> Path:
    return place / FILE if place.is_dir() else place


def read(place: Path) -> Recording:
    """`place` is a recording's folder, or its file."""
    if not (file := file_of(place)).is_file():
        raise InputError(
            f"{place} holds no {FILE}.", "Make one with: ortpatch record --out DIR -- python app.py"
        )
    too_large = InputError(
        f"{file} is past the limits of a recording: {MAX_BYTES >> 20} MB, {MAX_RUNS:,} runs and "
        f"{MAX_SESSIONS:,} sessions.",
        "Record a shorter run of the program.",
    )
    if file.stat().st_size > MAX_BYTES:
        raise too_large
    recording = Recording.from_file(file, "a recording", "Copy it or record it again.")
    sessions = [session for model in recording.models for session in model.sessions]
    if len(sessions) > MAX_SESSIONS or sum(len(session.runs) for session in sessions) > MAX_RUNS:
        raise too_large
    return recording
