"""One loaded model at sizes that change, against ONNX Runtime. The sizes lie on both sides of each choice."""

import numpy
import pytest
from onnx_cases import check, floats, integers, load, parse

SIZES = [(3, 9), (2, 12), (5, 5), (4, 20), (1, 7), (3, 1), (2, 2), (3, 9)]
NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "ten": [10], "last": [-1], "far": [2**63 - 1]}

ROWS_AND_COLUMNS = {
    "clamped slice": "y = Slice(x, two, ten, one)",
    "slice to the end": "y = Slice(x, three, far, one, two)",
    "backward slice": "b = Neg(two) e = Neg(far) y = Slice(x, last, e, one, b)",
    "open reshape": "s = Concat<axis=0>(last, one) y = Reshape(x, s)",
    "padding to a multiple": """n = Shape<start=1>(x) m = Neg(n) r = Mod(m, three)
        p = Concat<axis=0>(zero, zero, zero, r) q = Pad(x, p) s = Concat<axis=0>(last, three) y = Reshape(q, s)""",
    "sizes as data": "s = Shape(x) f = Cast<to=1>(s) t = ReduceSum(f) y = Mul(x, t)",
    "sizes through floats": """s = Shape(x) f = Cast<to=1>(s) r = Sqrt(f) c = Ceil(r) e = Cast<to=7>(c)
        z = Concat<axis=0>(zero, zero) y = Slice(x, z, e)""",
    "range": """n = Shape<start=1>(x) k = Squeeze(n) a = Squeeze(zero) d = Squeeze(two) r = Range(a, k, d)
        y = Gather<axis=1>(x, r)""",
    "branch on a size": """n = Shape<start=1>(x) r = Mod(n, two) c = Equal(r, zero)
        y = If<then_branch = a () => (float[] t) { t = Neg(x) },
               else_branch = b () => (float[] e) { e = Transpose(x) }>(c)""",
    "expand by where": """s = Shape(x) g = Concat<axis=0>(two, last, last) m = Equal(g, last) w = Where(m, one, g)
        y = Expand(x, w)""",
    "tile": "s = Shape(x) y = Tile(x, s)",
    "squeeze of any axis": "y = Squeeze(x)",
    "top k": "n = Shape<start=1>(x) k = Min(n, three) y, i = TopK(x, k)",
    "triangle": "t = Trilu<upper=0>(x) a = Squeeze(one) y = CumSum<reverse=1, exclusive=1>(t, a)",
    "outer product": 'y = Einsum<equation="ij,kl->likj">(x, x)',
    "sequence": "s = SplitToSequence<axis=1, keepdims=0>(x) y = ConcatFromSequence<axis=0, new_axis=1>(s)",
    "loop over the rows": """n = Shape<end=1>(x) k = Squeeze(n)
        y = Loop<body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {
            d = Identity(c) r = Gather(x, i) t = Add(s, r) }>(k, "", x)""",
}


@pytest.mark.parametrize("body", ROWS_AND_COLUMNS.values(), ids=ROWS_AND_COLUMNS)
def test_shape_arithmetic(body, device):
    model = parse(f"(float[rows, columns] x) => (float[] y) {{ {body} }}", **NUMBERS)
    check(model, *([floats(*shape)] for shape in SIZES), device=device)


IMAGES = {
    "strided": "y = Conv<strides=[2, 3], pads=[1, 0, 2, 1]>(x, w)",
    "same": 'y = Conv<strides=[2, 3], auto_pad="SAME_LOWER">(x, w)',
    "transposed": "y = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2], group=2>(x, w)",
    "maximum": "y = MaxPool<kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1>(x)",
    "mean": "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>(x)",
    "nearest": 'y = Resize<mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", up)',
    "bilinear": 'y = Resize<mode="linear">(x, "", up)',
    "bicubic": 'y = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, "", up)',
    "shrunk": 'y = Resize<mode="linear", antialias=1>(x, "", down)',
    "reflected": 'y = Pad<mode="reflect">(x, margins)',
    "group norm": "r = Reshape(x, groups) n = InstanceNormalization(r, pair, pair) s = Shape(x) y = Reshape(n, s)",
    "local response": "y = LRN<size=3, alpha=0.5>(x)",
}


@pytest.mark.parametrize("body", IMAGES.values(), ids=IMAGES)
def test_images(body, device):
    scales = {"up": numpy.float32([1, 1, 2, 3]), "down": numpy.float32([1, 1, 0.75, 0.5])}
    others = {"margins": [0, 0, 2, 1, 0, 0, 1, 3], "groups": [0, 2, -1], "pair": floats(2), "w": floats(4, 4, 3, 3)}
    model = parse(f"(float[n, 4, h, w] x) => (float[] y) {{ {body} }}", **scales, **others)
    check(model, *([floats(n, 4, h, w)] for n, h, w in [(2, 9, 10), (3, 8, 12), (2, 11, 11), (1, 4, 5)]), device=device)


def test_a_cache_that_starts_empty_and_grows(device):
    model = parse("""(float[1, past, 4] cache, float[1, new, 4] x) => (float[] all, float[] mean) {
        all = Concat<axis=1>(cache, x) mean = ReduceMean(all, one) }""", **NUMBERS)  # fmt: skip
    check(
        model,
        *([floats(1, past, 4), floats(1, new, 4)] for past, new in [(0, 5), (5, 1), (6, 1), (7, 3)]),
        device=device,
    )


def test_one_name_for_sizes_that_differ(device):
    model = parse("(float[n] a, float[n] b) => (float[] y) { y = Concat<axis=0>(a, b) }")
    check(model, *([floats(a), floats(b)] for a, b in [(3, 3), (4, 4), (3, 5), (6, 2)]), device=device)


def test_inputs_whose_values_decide_shapes_and_branches(device):
    model = parse("""(float[12] x, int64[2] shape, bool flag) => (float[] y) { r = Reshape(x, shape)
        y = If<then_branch = a () => (float[] t) { t = Relu(r) }, else_branch = b () => (float[] e) { e = Neg(r) }>(flag) }""")
    cases = [([3, 4], True), ([2, 6], True), ([2, 6], False), ([3, 4], True)]
    check(model, *([floats(12), numpy.array(shape), numpy.array(flag)] for shape, flag in cases), device=device)


@pytest.mark.parametrize("layer, gates", [("RNN", 1), ("GRU<linear_before_reset=1>", 3), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_on_sequences_of_their_own_lengths(layer, gates, device):
    name, _, extra = layer.rstrip(">").partition("<")
    attributes = ", ".join(filter(None, ['hidden_size=5, direction="bidirectional", clip=2.0', extra]))
    weights = {"w": floats(2, 5 * gates, 3), "r": floats(2, 5 * gates, 5) / 2, "b": floats(2, 10 * gates)}
    model = parse(f"""(float[t, n, 3] x, int32[n] lengths, float[2, n, 5] first) => (float[] y, float[] last) {{
        y, last = {name}<{attributes}>(x, w, r, b, lengths, first) }}""", **weights)  # fmt: skip
    cases = [
        [floats(t, n, 3), integers(1, t + 1, n, dtype="int32"), floats(2, n, 5)] for t, n in [(4, 3), (4, 2), (2, 3)]
    ]
    check(model, *cases, device=device)


def test_an_index_out_of_range_is_an_error():
    model = load(parse("(int64[n] ids) => (float[] y) { y = Gather(table, ids) }", table=floats(100, 4)))
    assert model.run({"ids": [-100, 99]})["y"].shape == (2, 4)
    with pytest.raises(IndexError):
        model.run({"ids": [0, 100]})


def test_a_constant_in_the_shape_of_an_input(device):
    model = parse(
        "(float[a, b] x) => (float[] y) { s = Shape(x) r = Reshape(w, s) c = Cast<to=1>(r) y = Sub(x, c) }", w=range(12)
    )
    check(model, [floats(3, 4)], [floats(4, 3)], [floats(2, 6)], device=device)
