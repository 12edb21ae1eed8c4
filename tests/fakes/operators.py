"""Small models with ORT's own operators, each with the input x of length t."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

_X, _HEADS = "float16[2,t,64] x", "num_heads=2"
_ATTEND = f"com.microsoft.MultiHeadAttention<{_HEADS}>"
_TEXTS = {
    "multi_head": f"g ({_X}) => (float16[2,t,64] y) {{ y = {_ATTEND}(x, x, x) }}",
    "in_fp32": f"g (float[2,t,64] x) => (float[2,t,64] y) {{ y = {_ATTEND}(x, x, x) }}",
    "bfloat16": f"""g (float[2,t,64] x) => (float[2,t,64] y) {{
        b = Cast<to=16>(x) a = {_ATTEND}(b, b, b) y = Cast<to=1>(a) }}""",
    "bert": f"""g ({_X}) => (float16[2,t,64] y) <float16[64,192] w = {{0}}, float16[192] wb = {{0}}> {{
        y = com.microsoft.Attention<{_HEADS}>(x, w, wb) }}""",
    "grouped": """g (float16[1,t,128] x, float16[1,t,64] k, int32[1] last, int32 total)
        => (float16[1,t,128] y) {
        y, pk, pv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
          x, k, k, "", "", last, total) }""",
    "unfused": f"""g ({_X}) => (float16[2,t,64] y) {{
        k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x) }}""",
    # Its Reshape would have it replayed as its convolution alone.
    "both": f"""g (float16[2,64,t] x) => (float16[2,?,64] y) <float16[64,64,3] w = {{0}}> {{
        c = Conv(x, w) s = Shape(c) r = Reshape(c, s) a = Transpose<perm=[0,2,1]>(r)
        y = {_ATTEND}(a, a, a) }}""",
    "shape_on_device": f"""g (float16[2,64,t] x) => (float16[2,?,64] y) <float16[64,64,3] w = {{0}}> {{
        s = Shape(x) f = Cast<to=10>(s) p = Abs(f) i = Cast<to=7>(p) r = Reshape(x, i) c = Conv(r, w)
        a = Transpose<perm=[0,2,1]>(c) y = {_ATTEND}(a, a, a) }}""",
    "standard": """g (float16[1,2,1,64] q, float16[1,2,t,64] x, int64[1] total) => (float16[1,2,1,64] y) {
        y = Attention(q, x, x, "", "", "", total) }""",
    "fused_conv": """g (float[1,8,8,t] x) => (float[1,8,?,?] y)
        <float[8,8,3,3] w = {0}, float[8] wb = {0}> {
        y = com.microsoft.FusedConv<activation="Relu">(x, w, wb) }""",
}


def write(name):
    opsets = f'["": {24 if name == "standard" else 17}, "com.microsoft": 1]'
    model = parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {_TEXTS[name]}")
    for tensor in model.graph.initializer:
        values = np.full(tuple(tensor.dims), 0.01, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    path = Path(f"{name}.onnx")
    onnx.save(model, path)
    return path
