"""What the benchmark needs to know about an ONNX file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ortpatch.errors import InputError

_CONVOLUTIONS = {"Conv", "ConvTranspose", "FusedConv", "NhwcConv"}
_ALWAYS_ON_THE_DEVICE = _CONVOLUTIONS | {"MatMul", "Gemm", "LSTM", "GRU"}
# For each operator, the inputs whose values decide the shape of its output.
_SHAPE_INPUTS = {
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Pad", "TopK", "Split", "Compress", "OneHot"], (1,)),
    **dict.fromkeys(["ConstantOfShape", "NonZero", "Unique", "If", "NonMaxSuppression"], (0,)),
    "Range": (0, 1, 2),
    "Loop": (0, 1),
    "Slice": (1, 2, 3, 4),
    "Resize": (2, 3),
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
    computed_shape: str | None  # A node whose shape depends on values that the device computes.


def read(path: Path) -> Model:
    if not path.is_file():
        raise InputError(f"There is no model at {path}.", "Give the path of an .onnx file.")
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except DecodeError:
        graph = onnx.GraphProto()
    if not graph.node:
        raise InputError(f"{path} is not an ONNX model.", "If it is a Git LFS pointer, run `git lfs pull`.")
    weights = {tensor.name for tensor in graph.initializer}
    locations = {e.value for tensor in graph.initializer for e in tensor.external_data if e.key == "location"}
    for location in locations:
        if (
            Path(location).is_absolute()
            or ".." in Path(location).parts
            or not (path.parent / location).is_file()
        ):
            raise InputError(
                f"{path.name} keeps its weights in {location}, which is not beside it.",
                "Copy that file into the model's folder.",
            )
    return Model(
        path=path.absolute(),
        inputs=tuple(_input(value) for value in graph.input if value.name not in weights),
        outputs=tuple(value.name for value in graph.output),
        weight_files=tuple(path.absolute().parent / location for location in sorted(locations)),
        convolutions=sum(node.op_type in _CONVOLUTIONS for node in _nodes(graph)),
        computed_shape=_computed_shape(graph),
    )


def _input(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    if dtype is None or dtype.kind not in "fiub":
        raise InputError(
            f"The input {value.name} is not a tensor of plain numbers.", "Export the model without it."
        )
    dims = tuple(dim.dim_value if dim.dim_value > 0 else _symbol(dim.dim_param) for dim in tensor.shape.dim)
    return Input(value.name, dtype.name, dims if tensor.HasField("shape") else None)


def _symbol(name: str) -> str | None:
    """A dimension's name, if a shape spec can spell it."""
    return name if name not in ("", "?", "-1", "None") and not set(name) & set(" ,;=[]") else None


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _computed_shape(graph: onnx.GraphProto) -> str | None:
    computed: set[str] = set()
    for node in _nodes(graph):
        deciding = [
            name for place, name in enumerate(node.input) if place in _SHAPE_INPUTS.get(node.op_type, ())
        ]
        if computed.intersection(deciding):
            return f"{node.op_type} {node.name}".strip()
        passes_on = node.op_type not in ("Shape", "Size") and computed.intersection(node.input)
        if passes_on or node.op_type in _ALWAYS_ON_THE_DEVICE:
            computed.update(filter(None, node.output))
    return None
