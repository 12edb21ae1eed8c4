"""Reads a model without its large weights, most of which decide no shape.

Protobuf would copy every weight as it parsed them. So this walks the wire format itself."""

import hashlib
import os
import weakref
from collections.abc import Iterator

PLACE_KEY = "ortpatch_place"  # In the `external_data` of a detached tensor: START:END in the model's bytes.
_MIN_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20
# From onnx.proto: for each message, the numbers of the fields that can lead to a tensor.
_NESTED = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {6: "graph"},  # Another operator's tensor must stay an attribute.
    "constant": {5: "constant's attribute"},
    "constant's attribute": {5: "tensor"},
}
_OP_TYPE = 4
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA = 2, 4, 9, 13
_TYPES = {1, 2, 3, 10, 11, 16}  # float, uint8, int8, float16, double and bfloat16.
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class ModelBytes:
    """A model as the agent sent it."""

    was_changed = False

    def __init__(self, content: bytes) -> None:
        self.size = len(content)
        self._content = content
        self._sha256 = hashlib.sha256(content).hexdigest()
        self.identity: object = self._sha256

    def read(self, start: int, end: int) -> bytes:
        return self._content[start:end]

    def sha256(self) -> str:
        return self._sha256


class ModelFile(ModelBytes):
    """A large model comes as an open file. The program may delete that, but must not write over it."""

    def __init__(self, descriptor: int, size: int, modified_ns: int) -> None:
        weakref.finalize(self, os.close, descriptor)
        stat = os.fstat(descriptor)
        self.size = size
        self.identity = (stat.st_dev, stat.st_ino, size, modified_ns)
        self._descriptor = descriptor
        self._modified_ns = modified_ns

    def read(self, start: int, end: int) -> bytes:
        content = os.pread(self._descriptor, end - start, start)
        stat = os.fstat(self._descriptor)
        if (stat.st_size, stat.st_mtime_ns) != (self.size, self._modified_ns):
            self.was_changed = True
        return content

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for start in range(0, self.size, _CHUNK_BYTES):
            digest.update(self.read(start, min(start + _CHUNK_BYTES, self.size)))
        return digest.hexdigest()


def without_large_weights(model: ModelBytes) -> bytes:
    """Empty if it is no protobuf message."""
    try:
        return _rebuilt(model, "model", 0, model.size)
    except (LookupError, RecursionError):
        return b""


def _rebuilt(model: ModelBytes, kind: str, start: int, end: int) -> bytes:
    if kind == "tensor":
        return _detached(model, start, end)
    parts = []
    for number, field_start, value_start, field_end in _fields(model, start, end):
        if number in _NESTED[kind] and field_end - value_start >= _MIN_BYTES:
            parts.append(_field(number, _rebuilt(model, _NESTED[kind][number], value_start, field_end)))
        else:
            parts.append(model.read(field_start, field_end))
        if kind == "node" and parts[-1] == _field(_OP_TYPE, b"Constant"):
            kind = "constant"
    return b"".join(parts)


def _detached(model: ModelBytes, start: int, end: int) -> bytes:
    data_type = 0
    for number, field_start, value_start, field_end in _fields(model, start, end):
        if number == _DATA_TYPE:
            data_type, _ = _read_varint(model, value_start)
        elif number in (_RAW_DATA, _FLOAT_DATA):  # Packed floats are laid out as raw ones are.
            if data_type not in _TYPES or field_end - value_start < _MIN_BYTES:
                break
            entry = _field(1, PLACE_KEY.encode()) + _field(2, b"%d:%d" % (value_start, field_end))
            return model.read(start, field_start) + model.read(field_end, end) + _field(_EXTERNAL_DATA, entry)
    return model.read(start, end)


def _fields(model: ModelBytes, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its value starts and where it ends."""
    while at < end:
        tag, value_start = _read_varint(model, at)
        if tag & 7 == _VARINT:
            _, field_end = _read_varint(model, value_start)
        elif tag & 7 == _LENGTH_DELIMITED:
            length, value_start = _read_varint(model, value_start)
            field_end = value_start + length
        else:
            field_end = value_start + _FIXED_BYTES[tag & 7]
        if field_end > end:
            raise IndexError("a field runs past its message")
        yield tag >> 3, at, value_start, field_end
        at = field_end


def _read_varint(model: ModelBytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for place, byte in enumerate(model.read(at, at + 10)):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise IndexError("a varint has no end")


def _field(number: int, value: bytes) -> bytes:
    head = bytearray([number << 3 | _LENGTH_DELIMITED])
    length = len(value)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return b"".join([head, bytes([length]), value])
