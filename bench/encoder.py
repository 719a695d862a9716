"""One transformer encoder through each front end, as a function of a NumPy array `[batch, tokens, WIDTH]` of any sizes."""

from collections.abc import Callable

import numpy
from numpy.typing import NDArray

import ferrodnn
import ferrodnn.onnx

HEADS, DEPTH = 4, 16
WIDTH = HEADS * DEPTH
SHAPES = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}

Array = NDArray[numpy.float32]
Encoder = Callable[[Array], Array]
Layers = list[dict[str, Array]]


def random_layers(count: int) -> Layers:
    random = numpy.random.default_rng(0)
    return [
        {name: random.standard_normal(shape, "float32") / 8 for name, shape in SHAPES.items()} for _ in range(count)
    ]


def from_graph(layers: Layers) -> Callable[[], Encoder]:
    def load() -> Encoder:
        graph, batch, tokens = ferrodnn.Graph(), ferrodnn.Size("batch", 4), ferrodnn.Size("tokens", 64)
        x = first = graph.tensor([batch, tokens, WIDTH])
        constants = {}

        def normalized(x: ferrodnn.Tensor) -> ferrodnn.Tensor:
            return x * graph.pointwise("rsqrt", graph.reduction("avg", x * x, axis=-1) + 1e-5)

        def heads(x: ferrodnn.Tensor) -> ferrodnn.Tensor:
            return graph.view(graph.view(x, shape=[batch, tokens, HEADS, DEPTH]), permutation=[0, 2, 1, 3])

        for layer in layers:
            w = {name: graph.tensor_like(array) for name, array in layer.items()}
            constants |= {w[name]: array for name, array in layer.items()}
            h = normalized(x)
            attended = graph.sdpa(*(heads(h @ w[name]) for name in "qkv"), attn_scale_value=DEPTH**-0.5).o
            x = x + graph.view(graph.view(attended, permutation=[0, 2, 1, 3]), shape=[batch, tokens, WIDTH]) @ w["o"]
            x = x + graph.pointwise("gelu", normalized(x) @ w["up"]) @ w["down"]
        last, plan = graph.output(x), graph.build(constants=constants)
        return lambda array: plan.execute({first: array})[last]

    return load


ONNX_LAYER = """
    h# = RMSNormalization(x#, ones)
    Q# = MatMul(h#, q#)  K# = MatMul(h#, k#)  V# = MatMul(h#, v#)
    a# = Attention<q_num_heads = {heads}, kv_num_heads = {heads}>(Q#, K#, V#)
    O# = MatMul(a#, o#)  y# = Add(x#, O#)
    n# = RMSNormalization(y#, ones)  U# = MatMul(n#, up#)  G# = Gelu(U#)  D# = MatMul(G#, down#)
    x{next} = Add(y#, D#)
"""


def from_onnx(layers: Layers) -> Callable[[], Encoder]:
    import onnx

    body = "".join(ONNX_LAYER.format(heads=HEADS, next=at + 1).replace("#", str(at)) for at in range(len(layers)))
    ports = f"(float[batch, tokens, {WIDTH}] x0) => (float[] x{len(layers)})"
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> encoder {ports} {{ {body} }}')
    weights = {f"{name}{at}": array for at, layer in enumerate(layers) for name, array in layer.items()}
    weights["ones"] = numpy.ones(WIDTH, "float32")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    file = model.SerializeToString()

    def load() -> Encoder:
        loaded = ferrodnn.onnx.load(file)
        return lambda array: loaded.run({"x0": array})[f"x{len(layers)}"]

    return load


def from_pytorch(layers: Layers) -> Callable[[], Encoder]:
    import torch
    from torch.nn import functional as F

    from ferrodnn.torch import backend

    # Otherwise one thread reorders Dynamo's graphs while another searches them, misses its own, and traces again.
    torch._C._dynamo.eval_frame._set_lru_cache(False)
    weights = [{name: torch.nn.Parameter(torch.tensor(array)) for name, array in layer.items()} for layer in layers]

    def encode(x: torch.Tensor) -> torch.Tensor:
        for w in weights:
            h = F.rms_norm(x, [WIDTH], eps=1e-5)
            q, k, v = [(h @ w[name]).unflatten(2, (HEADS, DEPTH)).transpose(1, 2) for name in "qkv"]
            x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2) @ w["o"]
            x = x + F.gelu(F.rms_norm(x, [WIDTH], eps=1e-5) @ w["up"]) @ w["down"]
        return x

    def load() -> Encoder:
        compiled = torch.no_grad()(torch.compile(encode, backend=backend, dynamic=True, options={"freeze": True}))
        return lambda array: compiled(torch.from_numpy(array)).numpy()

    return load


FRONT_ENDS = {"graph": from_graph, "onnx": from_onnx, "pytorch": from_pytorch}
"""Each prepares what a user would start from, and gives the function that hands that to ferrodnn."""
