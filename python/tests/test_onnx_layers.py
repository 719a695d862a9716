"""Layers as exporters, optimizers and quantizers write them, against ONNX Runtime, and the kernels that they get."""

import numpy
import pytest
from onnx_cases import check, floats, integers, parse

LEAST = numpy.finfo("float32").min
NUMBERS = {name: numpy.float32(it) for name, it in {"zero": 0, "half": 0.5, "one": 1, "two": 2, "least": LEAST}.items()}


def padding(batch, tokens, dtype="int32"):
    return (numpy.arange(tokens) < numpy.linspace(tokens, 2, batch)[:, None]).astype(dtype)


TRANSPOSED = "t = Transpose<perm=[0, 1, 3, 2]>(k)"
ADDED = "m = Where(seen, zero, least) z = Add(s, m) p = Softmax(z)"
ATTENTION = {
    "divided": f"{TRANSPOSED} d = MatMul(q, t) s = Div(d, two) {ADDED} y = MatMul(p, v)",
    "filled": f"{TRANSPOSED} d = MatMul(q, t) s = Mul(half, d) z = Where(seen, s, least) p = Softmax(z) y = MatMul(p, v)",
    "as PyTorch exports it": f"""whole = Shape(k) inner = Shape<start=2>(k) flat = Concat<axis=0>(open, inner)
        r = Reshape(k, flat) u = Transpose<perm=[0, 2, 1]>(r) back = Gather(whole, swapped) t = Reshape(u, back)
        a = Mul(q, half) b = Mul(t, half) s = MatMul(a, b) {ADDED} n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)""",
}


@pytest.mark.parametrize("body", ATTENTION.values(), ids=ATTENTION)
def test_written_out_attention_is_one_kernel(body, device):
    ports = "float[b, 3, s, 8] q, float[b, 3, t, 8] k, float[b, 3, t, 8] v, bool[b, 1, s, t] seen"
    model = parse(f"({ports}) => (float[] y) {{ {body} }}", open=[-1], swapped=[0, 1, 3, 2], **NUMBERS)
    cases = []
    for b, s, t in [(2, 5, 7), (3, 20, 9), (1, 1, 4)]:
        seen = integers(0, 2, b, 1, s, t, dtype=bool)
        seen[0, 0, 0] = False  # With a finite mask, this query attends to all keys alike.
        cases.append([floats(b, 3, s, 8), floats(b, 3, t, 8), floats(b, 3, t, 8), seen])
    kernels = check(model, *cases, device=device)
    assert kernels.count("attention:") == 1 and "matmul:" not in kernels


def test_repeated_heads_are_not_copied():
    repeat = "u{0} = Unsqueeze({0}, axis) e{0} = Expand(u{0}, spread) r{0} = Reshape(e{0}, merged)"
    body = "t = Transpose<perm=[0, 1, 3, 2]>(rk) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, rv)"
    ports = "float[1, 6, 5, 8] q, float[1, 2, 5, 8] k, float[1, 2, 5, 8] v"
    text = f"({ports}) => (float[] y) {{ {repeat.format('k')} {repeat.format('v')} {body} }}"
    model = parse(text, axis=[2], spread=[1, 2, 3, 5, 8], merged=[1, 6, 5, 8])
    assert check(model, [floats(1, 6, 5, 8), floats(1, 2, 5, 8), floats(1, 2, 5, 8)]).startswith("1 kernel ")


def test_probabilities_that_are_also_an_output(device):
    body = "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, q)"
    model = parse(f"(float[2, 4, 4] q, float[2, 4, 4] k) => (float[] y, float[] p) {{ {body} }}")
    check(model, [floats(2, 4, 4), floats(2, 4, 4)], device=device)


ROWS = {
    "GELU": "d = Div(x, root) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)",
    "GELU, halved first": "h = Mul(x, half) d = Div(x, root) e = Erf(d) s = Add(one, e) y = Mul(h, s)",
    "not GELU": "d = Div(x, two) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)",
    "layer norm": """m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last) e = Add(v, half)
        r = Sqrt(e) n = Div(c, r) g = Mul(n, w) y = Add(g, w)""",
    "Gelu": "y = com.microsoft.Gelu(x)",
    "BiasGelu": "y = com.microsoft.BiasGelu(x, w)",
    "FastGelu": "y = com.microsoft.FastGelu(x, w)",
    "QuickGelu": "y = com.microsoft.QuickGelu(x)",
    "FusedMatMul": "y = com.microsoft.FusedMatMul<transB=1, alpha=0.25>(x, x)",
    "SimplifiedLayerNormalization": "y = SimplifiedLayerNormalization<axis=-1, epsilon=0.1, stash_type=1>(x, w)",
    "SkipLayerNormalization": "y = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, x, w, w, w)",
    "SkipSimplifiedLayerNormalization": """
        n, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, w, w) y = Add(n, s)""",
}


@pytest.mark.parametrize("body", ROWS.values(), ids=ROWS)
def test_norms_and_activations_are_one_kernel(body):
    model = parse(
        f"(float[b, s, 16] x) => (float[] y) {{ {body} }}",
        w=floats(16),
        last=[-1],
        root=numpy.float32(2**0.5),
        **NUMBERS,
    )
    assert check(model, [floats(2, 5, 16)], [floats(3, 9, 16)]).startswith("1 kernel ")


def test_embed_layer_normalization(device):
    tables = {"words": floats(50, 8), "places": floats(20, 8), "kinds": floats(2, 8), "w": floats(8), "b": floats(8)}
    node = "y, n = com.microsoft.EmbedLayerNormalization<epsilon=0.1>(ids, segments, words, places, kinds, w, b, mask)"
    ports = "int32[b, s] ids, int32[b, s] segments, int32[b, s] mask"
    case = [integers(0, 50, 2, 6, dtype="int32"), integers(0, 2, 2, 6, dtype="int32"), padding(2, 6)]
    check(parse(f"({ports}) => (float[] y, int32[] n) {{ {node} }}", **tables), case, device=device)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("has_lengths", [False, True])
def test_packed_attention(causal, has_lengths, device):
    node = f"y, present = com.microsoft.Attention<num_heads=2, unidirectional={causal}>(x, w, bias, mask, past)"
    text = f"(float[b, s, 16] x, int32[] mask, float[2, b, 2, p, 8] past) => (float[] y, float[] present) {{ {node} }}"
    mask = lambda b, total: padding(b, total).sum(1, dtype="int32") if has_lengths else padding(b, total)
    cases = [[floats(b, s, 16), mask(b, p + s), floats(2, b, 2, p, 8)] for b, s, p in [(2, 5, 3), (3, 1, 6)]]
    check(parse(text, w=floats(16, 48) / 4, bias=floats(48)), *cases, device=device)


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(causal, device):
    node = f"com.microsoft.MultiHeadAttention<num_heads=2, unidirectional={causal}>(q, k, v, bias, mask, extra, pk, pv)"
    ports = "float[] q, float[] k, float[] v, int32[] mask, float[] extra, float[] pk, float[] pv"
    model = parse(
        f"({ports}) => (float[] y, float[] keys, float[] values) {{ y, keys, values = {node} }}", bias=floats(48)
    )
    cases = [
        [*floats(3, b, s, 16), padding(b, p + s), floats(1, 2, s, p + s), *floats(2, b, 2, p, 8)]
        for b, s, p in [(2, 5, 3), (3, 1, 6)]
    ]
    check(model, *cases, device=device)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved, device):
    node = f"y = com.microsoft.RotaryEmbedding<interleaved={interleaved}>(x, places, cos, sin)"
    model = parse(f"(float[] x, int64[] places) => (float[] y) {{ {node} }}", cos=floats(30, 4), sin=floats(30, 4))
    check(model, [floats(2, 5, 24), integers(0, 30, 2, 5)], [floats(2, 3, 5, 8), numpy.array([7])], device=device)


@pytest.mark.parametrize(
    "extra", ["scale=0.5", "do_rotary=1", "local_window_size=3", "softcap=1.5", "smooth_softmax=1"]
)
def test_group_query_attention_from_a_prompt_on(extra, device):
    caches = ", cos, sin" if "rotary" in extra else ""
    node = (
        f"com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {extra}>(q, k, v, pk, pv, last, total{caches})"
    )
    ports = "float[b, s, 64] q, float[b, s, 32] k, float[b, s, 32] v, float[b, 2, p, 16] pk, float[b, 2, p, 16] pv"
    text = f"({ports}, int32[b] last, int32 total) => (float[] y, float[] keys, float[] values) {{ y, keys, values = {node} }}"

    def case(b, s, p):
        lengths = [numpy.full(b, p + s - 1, "int32"), numpy.array(p + s, "int32")]
        return [floats(b, s, 64), *floats(2, b, s, 32), *floats(2, b, 2, p, 16), *lengths]

    model = parse(text, cos=floats(30, 8), sin=floats(30, 8))
    check(model, case(2, 6, 0), case(2, 1, 6), case(2, 1, 7), case(1, 3, 8), device=device)


def quantized(codes="int8", zero=0, axis=None, **shapes):
    """Weights, each with a scale and a zero point. Signed ones have 7 bits, or ONNX Runtime's sums may saturate."""
    parts, limits = {}, (-64, 64) if codes == "int8" else (0, 256)
    for name, shape in shapes.items():
        along = [] if axis is None else [shape[axis]]
        parts[name] = integers(*limits, *shape, dtype=codes)
        parts |= {
            f"{name}s": numpy.abs(floats(*along)) / 100 + numpy.float32(1e-3),
            f"{name}z": numpy.full(along, zero, codes),
        }
    return parts


BYTES = {"s": numpy.float32(0.03), "z": numpy.uint8(120), "big": numpy.float32(0.3)}
QDQ = "c = QuantizeLinear(x, s, z) d = DequantizeLinear(c, s, z)"
INTEGER_PRODUCTS = {
    "QDQ": f"{QDQ} e = DequantizeLinear<axis=1>(w, ws, wz) y = MatMul(d, e)",
    "QDQ Gemm": f"{QDQ} t = Transpose(w) e = DequantizeLinear<axis=0>(t, ws, wz) y = Gemm<transB=1>(d, e)",
    "dynamic": "c, cs, cz = DynamicQuantizeLinear(x) i = MatMulInteger(c, w, cz, wz) y = Cast<to=1>(i)",
    "DynamicQuantizeMatMul": "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, ws)",
    "MatMulIntegerToFloat": "c = QuantizeLinear(x, s, z) y = com.microsoft.MatMulIntegerToFloat(c, w, s, ws, z, wz)",
    "QLinearMatMul": "c = QuantizeLinear(x, s, z) i = QLinearMatMul(c, s, z, w, ws, wz, big, z) y = Cast<to=1>(i)",
    "QGemm": "c = QuantizeLinear(x, s, z) y = com.microsoft.QGemm<alpha=0.5>(c, s, z, w, ws, wz)",
}


@pytest.mark.parametrize("codes, zero", [("int8", 0), ("uint8", 131)])
@pytest.mark.parametrize("body", INTEGER_PRODUCTS.values(), ids=INTEGER_PRODUCTS)
def test_quantized_products_are_taken_on_bytes(body, codes, zero):
    model = parse(f"(float[n, 64] x) => (float[] y) {{ {body} }}", **quantized(codes, zero, 1, w=(64, 48)), **BYTES)
    assert "quads of bytes" in check(model, [floats(20, 64)], [floats(3, 64)])


CONVOLUTIONS = {
    "QDQ": f"{QDQ} e = DequantizeLinear<axis=0>(w, ws, wz) y = Conv<pads=[1, 1, 1, 1]>(d, e, ws)",
    "QLinearConv": "c = QuantizeLinear(x, s, z) i = QLinearConv<pads=[1, 0, 1, 2]>(c, s, z, w, ws, wz, big, z) y = Cast<to=1>(i)",
}


@pytest.mark.parametrize("body", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_quantized_convolutions_are_taken_on_bytes(body):
    model = parse(f"(float[n, 32, 9, 9] x) => (float[] y) {{ {body} }}", **quantized(axis=0, w=(32, 32, 3, 3)), **BYTES)
    kernels = check(model, [floats(2, 32, 9, 9)], [floats(1, 32, 9, 9)])
    assert "quads of bytes" in kernels or "pairs of words" in kernels


QLINEAR = {
    "Add": "(x, s, z, x, big, z, big, z)",
    "Mul": "(x, s, z, x, s, z, big, z)",
    "Sigmoid": "(x, s, z, s, z)",
    "LeakyRelu": "<alpha=0.3>(x, s, z, big, z)",
    "AveragePool": "<kernel_shape=[3, 3], channels_last=1>(x, s, z, s, z)",
    "GlobalAveragePool": "<channels_last=0>(x, s, z, s, z)",
    "Concat": "<axis=1>(big, z, x, s, z, x, big, z)",
}


@pytest.mark.parametrize("name", QLINEAR)
def test_qlinear_operators(name, device):
    text = f"(uint8[2, 3, 5, 5] x) => (uint8[] y) {{ y = com.microsoft.QLinear{name}{QLINEAR[name]} }}"
    # No result lies halfway between two codes.
    scales = BYTES | {"s": numpy.float32(0.0317), "big": numpy.float32(0.2903)}
    check(parse(text, **scales), [integers(0, 256, 2, 3, 5, 5, dtype="uint8")], device=device)


@pytest.mark.parametrize("bits, k, has_zeros", [(4, 128, False), (4, 96, True), (4, 80, True), (8, 128, True)])
def test_matmul_n_bits_keeps_its_weights_quantized(bits, k, has_zeros):
    blocks, zeros = -(-k // 32), ", zeros" if has_zeros else ""
    weights = {
        "w": integers(0, 256, 48, blocks, 32 * bits // 8, dtype="uint8"),
        "scales": floats(48 * blocks),
        "zeros": integers(0, 256, 48 * -(-blocks * bits // 8), dtype="uint8"),
    }
    node = f"y = com.microsoft.MatMulNBits<K={k}, N=48, bits={bits}, block_size=32>(x, w, scales{zeros})"
    model = parse(f"(float[1, n, {k}] x) => (float[] y) {{ {node} }}", **weights)
    assert "quantized weights" in check(model, [floats(1, 1, k)], [floats(1, 20, k)])


@pytest.mark.parametrize("blocks", ["axis=1", "axis=0, block_size=32"])
def test_dequantized_weights_stay_quantized(blocks):
    weights = {"w": integers(-128, 128, 128, 48, dtype="int8"), "s": floats(4, 48) if "block" in blocks else floats(48)}
    model = parse(
        f"(float[n, 128] x) => (float[] y) {{ e = DequantizeLinear<{blocks}>(w, s) y = MatMul(x, e) }}", **weights
    )
    assert "quantized weights" in check(model, [floats(1, 128)], [floats(20, 128)])


@pytest.mark.parametrize("bits, zeros", [(4, ""), (4, ", zeros"), (8, "")])
def test_an_embedding_of_quantized_blocks(bits, zeros, device):
    table = {"w": integers(0, 256, 9, 96 * bits // 8, dtype="uint8"), "zeros": integers(0, 256, 9, 2, dtype="uint8")}
    node = f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(w, ids, scales{zeros})"
    model = parse(f"(int64[b, s] ids) => (float[] y) {{ {node} }}", scales=floats(9, 3), **table)
    check(model, [integers(0, 9, 2, 5)], [integers(0, 9, 1, 1)], device=device)
