"""A recording: the convolutions and attention that a program ran, with their shapes.

It holds no weights and no inputs. Each format only adds to the last, so a file of any is read as it is."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator
from typing_extensions import TypedDict

from ortpatch.recording.agent import ortpatch_agent
from ortpatch.support.errors import InputError
from ortpatch.support.records import Record, Versioned

FILE = "recording.json"
USUAL_OPSET = 17
MAX_BYTES = 16 << 20
MAX_RUNS = ortpatch_agent.MAX_RUNS
MAX_SESSIONS = 1_000
MAX_TEXT = 400
# The provider options that change what cuDNN plans, with ORT's defaults. The others may hold addresses.
DEFAULT_OPTIONS = {
    "cudnn_conv_algo_search": "EXHAUSTIVE",
    "cudnn_conv_use_max_workspace": "1",
    "cudnn_conv1d_pad_to_nc1d": "0",
    "enable_cudnn": "1",
    "fuse_conv_bias": "0",
    "prefer_nhwc": "0",
    "sdpa_kernel": "0",
    "use_ep_level_unified_stream": "0",
    "use_tf32": "1",
}
SETTING = r"-?[0-9]{1,9}|[Tt]rue|[Ff]alse|EXHAUSTIVE|HEURISTIC|DEFAULT"  # Of an option or a variable.
# No operator has these attributes, and they are names of parameters where a replay makes its nodes.
_NO_ATTRIBUTES = {"self", "kind", "op_type", "name", "domain", "overload", "doc_string"}
_NO_ATTRIBUTES |= {"inputs", "outputs", "more_outputs"}

Dims = tuple[int, ...]
Text = Annotated[str, Field(max_length=MAX_TEXT, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Small = Annotated[int, Field(ge=0, le=1 << 24)]
_Int32 = Annotated[int, Field(strict=True, ge=-1 << 31, lt=1 << 31)]
_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
_Option = Annotated[str, Field(pattern=rf"^(cudnn_conv\w+|{'|'.join(DEFAULT_OPTIONS)})$")]
_Variable = Annotated[str, Field(pattern=f"^({'|'.join(ortpatch_agent.REPEATED_VARIABLES)})$")]


class _AttentionKind(NamedTuple):
    replayable_inputs: int  # A node that has any later input cannot be replayed.
    integer_types: dict[int, str]  # Of the inputs that hold integers, by index.


_GROUPED = "com.microsoft.GroupQueryAttention"
_ATTENTION = {
    "Attention": _AttentionKind(7, {6: "INT64"}),
    "com.microsoft.Attention": _AttentionKind(6, {3: "INT32"}),
    "com.microsoft.MultiHeadAttention": _AttentionKind(8, {4: "INT32"}),
    _GROUPED: _AttentionKind(12, {5: "INT32", 6: "INT32", 9: "INT64"}),
}


class Attributes(TypedDict, total=False):
    activation: Literal["Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"]
    activation_params: list[FiniteFloat]
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
    dilations: list[Small]
    group: Small
    output_padding: list[Small]
    output_shape: list[Small]
    pads: list[Small]
    strides: list[Small]


class Convolution(Record):
    op: Literal["Conv", "ConvTranspose", "FusedConv"]
    dtype: Literal["bfloat16", "float16", "float32", "float64"]
    bias: bool
    attributes: Attributes
    weight: list[Small] | None = None  # Its shape, unless that is computed. Then each call has it.

    def shapes(self, numbers: Sequence[int]) -> tuple[Dims, ...]:
        """Those of its input and its weight."""
        rank = len(self.weight) if self.weight else len(numbers) // 2
        if rank < 3 or len(numbers) != rank * (1 if self.weight else 2):
            raise ValueError("a call's shape does not fit its convolution")
        return tuple(numbers[:rank]), tuple(self.weight or numbers[rank:])

    def fits(self, x: Dims, weight: Dims) -> bool:
        """Whether an input and a weight of these shapes agree with each other, and with its attributes."""
        group = self.attributes.get("group", 1)
        steps = [*self.attributes.get("strides", []), *self.attributes.get("dilations", [])]
        channels = weight[0] if self.op == "ConvTranspose" else weight[1] * group
        return x[1] == channels and all([group, *steps]) and weight[0] % group == 0


class Attention(Record):
    op: str
    dtype: Literal["bfloat16", "float16"]
    attributes: dict[_Name, _Int32 | FiniteFloat | Annotated[list[Small], Field(min_length=1)]]
    inputs: list[bool] = Field(min_length=1)  # Which of them it is given.
    outputs: list[bool] = Field(min_length=1, max_length=8)
    boolean_mask: bool = False

    @property
    def input_indices(self) -> list[int]:
        return [index for index, is_given in enumerate(self.inputs) if is_given]

    def is_length(self, index: int) -> bool:
        """Whether this input is GroupQueryAttention's total length. Its value decides the plan, so a call
        has that in place of its shape."""
        return self.op == _GROUPED and index == 6

    def integer_type(self, index: int) -> str | None:
        """ONNX's name for the type of this input, unless it holds floats."""
        if self.boolean_mask and index == 3:
            return "BOOL"
        return _ATTENTION[self.op].integer_types.get(index)

    def shapes(self, numbers: Sequence[int]) -> tuple[Dims, ...]:
        """Those of its inputs. Each comes after its rank."""
        shapes = []
        start = 0
        while start < len(numbers):
            end = start + 1 + numbers[start]
            shapes.append(tuple(numbers[start + 1 : end]))
            start = end
        if start != len(numbers) or len(shapes) != len(self.input_indices):
            raise ValueError("a call's shapes do not fit its attention")
        for index, dims in zip(self.input_indices, shapes, strict=True):
            if self.is_length(index) and len(dims) != 1:
                raise ValueError("a call's length is not one number")
        return tuple(shapes)

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.op not in _ATTENTION or any(self.inputs[_ATTENTION[self.op].replayable_inputs :]):
            raise ValueError("this kind of attention cannot be replayed")
        if not self.inputs[0] or (self.op == _GROUPED and self.inputs[5:7] != [True, True]):
            raise ValueError("attention lacks an input")
        for name in _NO_ATTRIBUTES & self.attributes.keys():
            raise ValueError(f"attention has no attribute {name!r}")
        return self


class Call(NamedTuple):
    node: int
    shapes: tuple[Dims, ...]


Node = Convolution | Attention
Trace = tuple[Call, ...]  # What one run did.


class Session(Record):
    options: dict[_Option, Text] = {}
    variables: dict[_Variable, Annotated[str, Field(pattern=f"^({SETTING})$")]] = {}  # Of the environment.
    deterministic: bool = False
    runs: list[NonNegativeInt] = Field(min_length=1)  # Indices in `traces`.


class RecordedModel(Record):
    name: Text
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    ort_version: Text
    opset: int = Field(USUAL_OPSET, ge=1, le=1000)
    convolutions: list[Convolution]
    attention: list[Attention] = []
    # Each distinct run, as its calls. A call is its node's index in those two lists, and then its shapes.
    traces: list[list[list[NonNegativeInt]]]
    sessions: list[Session] = Field(min_length=1)

    @property
    def nodes(self) -> list[Node]:
        return [*self.convolutions, *self.attention]

    def calls(self, trace: int) -> Trace:
        return calls(self.nodes, self.traces[trace])

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if max(run for session in self.sessions for run in session.runs) >= len(self.traces):
            raise ValueError("a run names no trace")
        nodes = self.nodes
        lengths: dict[int, int] = {}  # A convolution keeps its rank, so all its calls have one length.
        for call in dict.fromkeys(map(tuple, itertools.chain.from_iterable(self.traces))):
            if not call or call[0] >= len(nodes):
                raise ValueError("a call names no convolution or attention")
            nodes[call[0]].shapes(call[1:])  # It raises if they do not fit.
            if call[0] < len(self.convolutions) and lengths.setdefault(call[0], len(call)) != len(call):
                raise ValueError("a call's shape does not fit its convolution")
        return self


class Recording(Versioned):
    format: Literal[1, 2, 3] = Field(3, alias="schema")  # type: ignore[assignment]
    ortpatch: Text
    models: list[RecordedModel] = Field(min_length=1)
    warnings: list[Text] = []


def split(output: Iterable[int], node_indices: Sequence[int]) -> list[list[int]]:
    """The calls in the instrumentation's output for one run. A negative number starts each."""
    trace: list[list[int]] = []
    for number in output:
        if number < 0:
            trace.append([node_indices[-1 - number]])
        else:
            trace[-1].append(number)
    return trace


def calls(nodes: Sequence[Node], trace: Iterable[Sequence[int]]) -> Trace:
    return tuple(Call(number, nodes[number].shapes(numbers)) for number, *numbers in trace)


def dump(recording: Recording) -> str:
    return json.dumps(recording.model_dump(), separators=(",", ":"))


def file_of(place: Path) -> Path:
    return place / FILE if place.is_dir() else place


def read(place: Path) -> Recording:
    """`place` is a recording's folder, or its file."""
    file = file_of(place)
    if not file.is_file():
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
