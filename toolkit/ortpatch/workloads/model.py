"""What the benchmark needs to know about an ONNX file."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from ortpatch.support.errors import InputError
from ortpatch.workloads import expressions

# The convolutions that ORT may send to cuDNN.
CONVOLUTIONS = {"Conv", "ConvTranspose", "ConvTransposeWithDynamicPads", "FusedConv", "NhwcConv"}
# The operators that ORT may send to cuDNN. "Attention" names both a contrib operator and that of opset 23.
ATTENTION = {"Attention", "MultiHeadAttention", "GroupQueryAttention", "PagedAttention"}
ONNX = ("", "ai.onnx")  # The names of the standard domain.
RANDOM = ("Random", "Multinomial", "Bernoulli")  # How the names of operators that draw at random start.
_HALVES: dict[int, str] = {onnx.TensorProto.BFLOAT16: "bfloat16", onnx.TensorProto.FLOAT16: "float16"}
_MAX_BYTES = 2 << 30
_CONTROL = {"If", "Loop"}
# For each operator, the inputs whose values decide the shape of its output.
_SHAPE_INPUTS = {
    **dict.fromkeys(["Reshape", "Expand", "Tile", "TopK", "Split", "Compress", "OneHot"], (1,)),
    **dict.fromkeys(["ConstantOfShape", "NonZero", "Unique"], (0,)),
    "Range": (0, 1, 2),
    **dict.fromkeys(["Upsample", "AffineGrid", "CenterCropPad", "Squeeze", "Unsqueeze"], (1,)),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow", "ImageDecoder", "StringSplit"], (0,)),
    **dict.fromkeys(["SplitToSequence", "SequenceAt", "SequenceErase", "Unpack"], (1,)),
    **dict.fromkeys(["SequenceInsert", "MaxUnpool", "ConvTransposeWithDynamicPads"], (2,)),
    **dict.fromkeys(["Col2Im", "DFT"], (1, 2)),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "MelWeightMatrix": (0, 1),
    "StringNormalizer": (0,),
    "Pad": (1, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Resize": (1, 2, 3),
}


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    dims: tuple[int | str | None, ...] | None  # None for an unnamed dimension, or an unknown rank.

    def __str__(self) -> str:
        dims = "..." if self.dims is None else ", ".join("?" if d is None else str(d) for d in self.dims)
        return f"{self.name}: {self.dtype}[{dims}]"


@dataclass(frozen=True)
class Model:
    path: Path
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    weight_files: tuple[Path, ...]
    convolutions: int
    depends_on_values: bool  # Whether values may decide a shape, or which nodes run.
    fused_convolutions: int = 0  # Those of its convolutions that are FusedConv.
    attention: int = 0  # Its nodes of attention, if it computes in fp16 or bf16.
    all_convolutions: tuple[str, ...] = ()  # The operator of each, with those that cuDNN never gets.
    has_subgraphs: bool = False
    dtype: str = "float32"  # The least precise type of float that it computes in.


def read(path: Path) -> Model:
    model = load(path)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    return Model(
        path=path.absolute(),
        inputs=tuple(_input(value) for value in graph.input if value.name not in weights),
        outputs=tuple(value.name for value in graph.output),
        weight_files=weight_files(path, model),
        convolutions=sum(node.op_type in CONVOLUTIONS for node in nodes(graph)),
        fused_convolutions=sum(node.op_type == "FusedConv" for node in nodes(graph)),
        attention=attention_nodes(model),
        depends_on_values=_depends_on_values(graph),
        all_convolutions=tuple(node.op_type for node in nodes(graph) if is_convolution(node.op_type)),
        has_subgraphs=any(map(subgraphs, graph.node)),
        dtype=least_precise(_halves(model)),
    )


def is_convolution(operator: str) -> bool:
    """Of any kind, such as ConvInteger, QLinearConv or DeformConv. By name, as ORT keeps adding kinds."""
    return bool(re.search(r"Conv(?![a-z])", operator))


def counted(operators: Iterable[str]) -> str:
    return " and ".join(f"{count} {operator}" for operator, count in Counter(sorted(operators)).items())


def least_precise(dtypes: Collection[str]) -> str:
    return next((half for half in _HALVES.values() if half in dtypes), "float32")


def computes_in_halves(model: onnx.ModelProto) -> bool:
    return bool(_halves(model))


def _halves(model: onnx.ModelProto) -> set[str]:
    types = {tensor.data_type for tensor in _tensors(model)}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    for node in nodes(model.graph):
        if node.op_type == "Cast":
            types |= {attribute.i for attribute in node.attribute if attribute.name == "to"}
    return {name for kind, name in _HALVES.items() if kind in types}


def has_fused_attention(model: onnx.ModelProto) -> bool:
    return any(node.op_type in ATTENTION for node in nodes(model.graph))


def attention_nodes(model: onnx.ModelProto) -> int:
    if not computes_in_halves(model):
        return 0
    every = list(nodes(model.graph))
    fused = sum(node.op_type in ATTENTION for node in every)
    if fused or any(node.op_type in CONVOLUTIONS for node in every):
        return fused
    # ORT may fuse plain operators into Attention as it loads a model, and only a run shows whether it did.
    multiplied = {node.input[0] for node in every if node.op_type == "MatMul" and node.input}
    return sum(node.op_type == "Softmax" and not multiplied.isdisjoint(node.output) for node in every)


def load(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise InputError(f"There is no model at {path}.", "Give the path of an .onnx file.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(
            f"{path} is larger than ONNX's limit of 2 GB.", "Give the .onnx file, not its weights."
        )
    return parse(path.read_bytes(), str(path))


def parse(content: bytes, name: str) -> onnx.ModelProto:
    """With its local functions written out, and without its external weights."""
    if content[4:8] == b"ORTM":
        raise InputError(
            f"{name} is in ORT's own .ort format, which ortpatch cannot read.",
            "Use the .onnx file that it was converted from. The repair itself works for both.",
        )
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise InputError(f"{name} is not an ONNX model.", "If it is a Git LFS pointer, run `git lfs pull`.")
    if model.functions:
        model = _inlined(model, name)
    # protobuf gives bytes for text that is not UTF-8. ORT takes that in other names, but not in these.
    if not all(isinstance(node.op_type, str) for node in nodes(model.graph)):
        raise InputError(f"{name} has an operator whose name is not text.", "Export it again.")
    return model


def _inlined(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    # ORT runs a function in the model's opset, whichever it declares. onnx inlines it only if the two match.
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            opset.version = versions.get(opset.domain, opset.version)
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"The functions of {name} cannot be read: {error}", "Export it again.") from None


def weight_locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    return [entry for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"]


def weight_files(path: Path, model: onnx.ModelProto) -> tuple[Path, ...]:
    locations = {entry.value for entry in weight_locations(model)}
    for location in map(Path, locations):
        if location.is_absolute() or ".." in location.parts or not (path.parent / location).is_file():
            raise InputError(
                f"{path.name} keeps its weights in {location}, which is not beside it.",
                "Copy that file into the model's folder.",
            )
    return tuple(path.absolute().parent / location for location in sorted(locations))


def _input(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    if not all(isinstance(name, str) for name in (value.name, *(dim.dim_param for dim in tensor.shape.dim))):
        raise InputError(f"A name in the input {value.name!r} is not text.", "Export the model again.")
    is_known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if is_known else None
    is_bfloat16 = tensor.elem_type == onnx.TensorProto.BFLOAT16
    if dtype is None or not (is_bfloat16 or dtype.kind in "fiub"):
        raise InputError(
            f"The input {value.name} is not a tensor of plain numbers.", "Export the model without it."
        )
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _symbol(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Input(
        value.name, "bfloat16" if is_bfloat16 else dtype.name, dims if tensor.HasField("shape") else None
    )


def _symbol(name: str) -> str | None:
    """A dimension's name, if a shape spec can spell it or the names that it is an expression of."""
    if expressions.variables(name):
        return name
    return name if name not in ("", "?", "-1", "None") and not set(name) & set(" ,;=[]") else None


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs(inner)


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for each in graphs(graph) for node in each.node)


def nodes_within(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [inner for subgraph in subgraphs(node) for inner in nodes(subgraph)]


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """At any depth: in branches, functions, attributes and sparse tensors."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors(inner)


def deciding(node: onnx.NodeProto) -> set[str]:
    """The inputs whose values decide the shape of its output."""
    places = (1,) if node.op_type.startswith("Reduce") else _SHAPE_INPUTS.get(node.op_type, ())
    return {name for at, name in enumerate(node.input) if at in places}


def _depends_on_values(graph: onnx.GraphProto) -> bool:
    """Any value that is no constant counts, since ORT may compute it on the device."""
    constants = {"", *(tensor.name for each in graphs(graph) for tensor in each.initializer)}
    constants.update(node.output[0] for node in nodes(graph) if node.op_type == "Constant")
    return any(node.op_type in _CONTROL or deciding(node) - constants for node in nodes(graph))


def follows_from_shapes(graph: onnx.GraphProto) -> bool:
    """Whether the shapes of the inputs alone decide all that runs."""
    data = {value.name for each in graphs(graph) for value in each.input}
    data -= {tensor.name for tensor in graph.initializer}
    for node in nodes(graph):
        if node.op_type in _CONTROL or deciding(node) & data:
            return False
        if node.op_type not in ("Shape", "Size") and data.intersection(node.input):
            data.update(name for name in node.output if name)
    return True
