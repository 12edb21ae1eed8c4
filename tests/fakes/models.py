"""Small ONNX models, each with one thing that makes counting hard."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

# Every initializer whose name starts with w gets random values.
_X, _W = "float[1,8,t] x", "<float[8,8,3] w = {0}>"
_SLICING = "float[8,8,3] w = {0}, int64[1] start = {0}, int64[1] axes = {2}"
_QUANTISING = "uint8[8,8,1] wq = {0}, float s = {1}, uint8 z = {0}"
_TEXTS = {
    "plain": f"g ({_X}) => (float[1,8,?] y) {_W} {{ c = Conv(x, w) y = Conv(c, w) }}",
    "lstm": f"""g ({_X}) => (float[?,1,1,8] y) <float[8,8,3] w = {{0}}, float[1,32,8] wi = {{0}}> {{
        c = Conv(x, w) s = Transpose<perm=[2,0,1]>(c) y = LSTM<hidden_size=8>(s, wi, wi) }}""",
    "branch": f"""g ({_X}, int64 sr) => (float[1,8,?] y) <int64 k = {{16000}}> {{
        wide = Equal(sr, k)
        y = If(wide) <
          then_branch = a () => (float[1,8,?] a3) {_W} {{
            a1 = Conv(x, w) a2 = Conv(a1, w) a3 = Conv(a2, w) }},
          else_branch = b () => (float[1,8,?] b1) <float[8,8,5] wb = {{0}}> {{ b1 = Conv(x, wb) }}> }}""",
    "loop": f"""g ({_X}, int64 n) => (float[1,8,?] y, int64[?] steps) {_W} {{
        y, steps = Loop(n, "", x) <
          body = b (int64 i, bool go, float[1,8,?] v) => (bool on, float[1,8,?] c, int64 j) {{
          on = Identity(go) c = Conv(v, w) j = Identity(i) }}> }}""",
    "scan": f"""g (float[n,1,8,t] x) => (float[n,1,8,?] y) {_W} {{
        y = Scan(x) <num_scan_inputs=1,
          body = b (float[1,8,t] v) => (float[1,8,?] c) {{ c = Conv(v, w) }}> }}""",
    "function": f"""g ({_X}) => (float[1,8,?] y) {_W} {{ y = local.Block(x, w) }}
        <domain: "local", opset_import: ["": 16]> Block (a, b) => (c) {{ c = Conv(a, b) }}""",
    "streaming": f"""g ({_X}, float[1,8,past] state) => (float[1,8,?] y) {_W} {{
        j = Concat<axis=2>(state, x) y = Conv(j, w) }}""",
    # Its second convolution reads as many columns as the first gave positive numbers.
    "durations": f"""g ({_X}) => (float[1,8,?] y)
        <float[8,8,3] w = {{0}}, float zero = {{0}}, int64[2] front = {{1,8}}> {{
        c = Conv(x, w) on = Greater(c, zero) at = NonZero(on) n = Shape<start=1>(at)
        shape = Concat<axis=0>(front, n) e = ConstantOfShape(shape) y = Conv(e, w) }}""",
    # ORT runs one of these three: it folds the constant one, and merges the common subexpression.
    "common": f"""g ({_X}) => (float[1,8,?] y) <float[8,8,3] w = {{0}}, float[1,8,3] wc = {{0}}> {{
        a = Conv(x, w) b = Conv(x, w) c = Conv(wc, w) y = Sum(a, b, c) }}""",
    "stale": f"""g ({_X}) => (float[1,8,length] y) <float[8,8,3] w = {{0}}, float[1,8,9] r> {{
        r = Relu(x) y = Conv(r, w) }}""",
    "stale_output": f"""g ({_X}) => (float[1,8,7] c, float[1,8,5] y) {_W} {{
        c = Conv(x, w) y = Conv(c, w) }}""",
    "stale_loop": f"""g ({_X}) => (float[1,8,?] y) <float[8,8,3] w = {{0}}, int64 n = {{2}}> {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[1,8,9] v) => (bool on, float[1,8,?] c) {{
          on = Identity(go) c = Conv(v, w) }}> }}""",
    "common_chains": f"""g ({_X}) => (float[1,8,?] y)
        <float[8,8,3] w = {{0}}, float two = {{2}}, float also = {{2}}> {{
        i = Identity(x) a = Mul(x, two) b = Mul(i, also) a1 = Conv(a, w) b1 = Conv(b, w)
        a2 = Conv(a1, w) b2 = Conv(b1, w) y = Add(a2, b2) }}""",
    "common_output": f"g ({_X}) => (float[1,8,?] a, float[1,8,?] b) {_W} {{ a = Conv(x, w) b = Conv(x, w) }}",
    "alike_weights": f"""g ({_X}) => (float[1,1,?] y) {{
        n = Neg(x) a = Conv(x, x) b = Conv(x, n) y = Add(a, b) }}""",
    # The CPU has no Conv for doubles, so their probed copies use floats.
    "double": """g (double[1,8,t] x) => (double[1,8,?] y) <double[8,8,3] w = {0}> {
        s = Shape(x) r = Reshape(x, s) y = Conv(r, w) }""",
    "double_durations": """g (double[1,8,t] x) => (double[1,8,?] y) <double[8,8,3] w = {0}> {
        m = ReduceMax<axes=[0,1], keepdims=0>(x) on = Cast<to=9>(m) r = Compress<axis=2>(x, on)
        y = Conv(r, w) }""",
    "uneven": f"""g ({_X}) => (float[1,8,?] y) {_W} {{
        c = Conv(x, w) y = ConvTranspose<pads=[0,1]>(c, w) }}""",
    "twice": f"""g ({_X}, float[1,8,"t + t"] high) => (float[1,8,?] y) <float[8,8,2] w = {{0}}> {{
        up = ConvTranspose<strides=[2]>(x, w) y = Add(up, high) }}""",
    "quantised": f"""g ({_X}) => (int32[1,8,?] y) <float[8,8,3] w = {{0}}, {_QUANTISING}> {{
        c = Conv(x, w) q = QuantizeLinear(c, s, z) l = QLinearConv(q, s, z, wq, s, z, s, z)
        y = local.ConvBlock(l, wq) }}
        <domain: "local", opset_import: ["": 17]> ConvBlock (a, b) => (c) {{ c = ConvInteger(a, b) }}""",
    "quantised_loop": f"""g ({_X}, int64 n) => (float[1,8,?] y) <float[8,8,3] w = {{0}}, {_QUANTISING}> {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[1,8,?] v) => (bool on, float[1,8,?] f) {{
          on = Identity(go) c = Conv(v, w) q = QuantizeLinear(c, s, z) k = ConvInteger(q, wq)
          f = Cast<to=1>(k) }}> }}""",
    "quantised_alone": f"g (uint8[1,8,t] x) => (int32[1,8,?] y) <{_QUANTISING}> {{ y = ConvInteger(x, wq) }}",
    "uneven_alone": f"g ({_X}) => (float[1,8,?] y) {_W} {{ y = ConvTranspose<pads=[0,1]>(x, w) }}",
    "uneven_scan": f"""g (float[n,1,8,t] x) => (float[n,1,8,?] y) {_W} {{
        y = Scan(x) <num_scan_inputs=1, body = b (float[1,8,t] v) => (float[1,8,?] u) {{
          c = Conv(v, w) u = ConvTranspose<pads=[0,1]>(c, w) }}> }}""",
    "dynamic_pads": f"""g ({_X}) => (float[1,8,?] y) <float[8,8,3] w = {{0}}, int64[2] pads = {{0,0}}> {{
        y = com.microsoft.ConvTransposeWithDynamicPads(x, w, pads) }}""",
    "bfloat16_edges": f"""g (bfloat16[1,8,t] x) => (bfloat16[1,8,?] y) {_W} {{
        f = Cast<to=1>(x) c = Conv(f, w) y = Cast<to=16>(c) }}""",
    "bfloat16_loop": """g (bfloat16[1,8,t] x, int64 n) => (bfloat16[1,8,?] y) <float[8,8,3] w = {0}> {
        b = Cast<to=16>(w)
        y = Loop(n, "", x) <body = b (int64 i, bool go, bfloat16[1,8,?] v) => (bool on, bfloat16[1,8,?] c) {
          on = Identity(go) c = Conv(v, b) }> }""",
    "no_convolution": f"g ({_X}) => (float[1,8,t] y) {{ y = Relu(x) }}",
    "optional": f"""g ({_X}, optional(float[1,8,?]) more) => (float[1,8,?] y) {_W} {{
        has = OptionalHasElement(more)
        j = If(has) <else_branch = b () => (float[1,8,?] same) {{ same = Identity(x) }},
          then_branch = a () => (float[1,8,?] both) {{
            m = OptionalGetElement(more) both = Concat<axis=2>(x, m) }}>
        y = Conv(j, w) }}""",
    "overridable": """g (float[1,8,t] wx) => (float[1,8,?] y) <float[8,8,3] w = {0}, float[1,8,9] wx = {0}> {
        y = Conv(wx, w) }""",
    "dynamic_slice": f"""g ({_X}, int64[1] end) => (float[1,8,?] y) <{_SLICING}> {{
        s = DynamicSlice(x, start, end, axes) y = Conv(s, w) }}""",
    "growing": f"""g ({_X}, int64[1] end) => (float[1,8,?] y, int64[1] next) <{_SLICING}> {{
        s = Slice(x, start, end, axes) y = Conv(s, w) size = Shape<start=2>(y) next = Add(size, size) }}""",
    "unsorted": """g (float16[1,8,t] x) => (float16[1,8,?] y) <float[8,8,3] w = {0}> {
        y = Conv(r, h) r = Relu(x) h = Cast<to=10>(w) }""",
    "sequence": f"""g (seq(float[1,8,?]) xs) => (float[1,8,?] y) {_W} {{
        j = ConcatFromSequence<axis=2>(xs) y = Conv(j, w) }}""",
    "computed_weight": f"g ({_X}, float[8,4,k] v) => (float[1,4,?] y) {{ y = ConvTranspose(x, v) }}",
    "length_named_n": f"g (float[batch_size,8,N] x) => (float[?,8,?] y) {_W} {{ y = Conv(x, w) }}",
    "batch_only": "g (float[?,3,32,64] x) => (float[?,8,?,?] y) <float[8,3,3,3] w = {0}> { y = Conv(x, w) }",
    "stride_32": """g (float[d0,3,d1,d2] x) => (float[?,8,?,?] y)
        <float[8,3,3,3] w = {0}, float[8,8,3,3] wv = {0}, float[4] scales = {1,1,2,2}> {
        a = Conv<strides=[16,16], pads=[1,1,1,1]>(x, w) b = Conv<strides=[2,2], pads=[1,1,1,1]>(a, wv)
        u = Resize(b, "", scales) y = Add(a, u) }""",
}


def write(name, external=False, opset=17):
    opsets = f'"": {opset}, "local": 1'
    if "com.microsoft" in _TEXTS[name]:
        opsets += ', "com.microsoft": 1'
    model = parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> {_TEXTS[name]}")
    inner = [a.g for node in model.graph.node for a in node.attribute if a.HasField("g")]
    for tensor in (t for graph in (model.graph, *inner) for t in graph.initializer if t.name.startswith("w")):
        values = np.random.default_rng(0).standard_normal(tuple(tensor.dims))
        values = values.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    path = Path(f"{name}.onnx")
    onnx.save(model, path, save_as_external_data=external, location=f"{name}.data", size_threshold=100)
    return path
