"""Every operation in PyTorch, in float64. Gradients come from autograd, and nothing from ferrodnn's own lowering.

Each function takes a node's attributes `a` and inputs `t`, and the graph's tensor on each of its output ports `out`.
"""

import math
from functools import partial

import ml_dtypes
import numpy
import torch
import torch.nn.functional as F

from ferrodnn._tensor import DTYPE_NAMES


def gradients(function, inputs, gradient):
    leaves = [x.detach().clone().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*leaves), leaves, gradient)


def zeros(tensor):
    return torch.zeros(tensor.dims, dtype=torch.float64)


def padded(a, x, value=0.0):
    return F.pad(x, [n for pair in reversed(list(zip(a["pre_padding"], a["post_padding"]))) for n in pair], value=value)


def convolve(a, x, w):
    w = w.flip(list(range(2, w.dim()))) if a["conv_mode"] == "convolution" else w
    conv = [F.conv1d, F.conv2d, F.conv3d][x.dim() - 3]
    return conv(padded(a, x), w, None, a["stride"], 0, a["dilation"], x.shape[1] // w.shape[1])


def conv_fprop(a, t, out):
    return {"y": convolve(a, t["x"], t["w"])}


def conv_dgrad(a, t, out):
    return {"dx": gradients(partial(convolve, a), [zeros(out["dx"]), t["w"]], t["dy"])[0]}


def conv_wgrad(a, t, out):
    return {"dw": gradients(partial(convolve, a), [t["x"], zeros(out["dw"])], t["dy"])[1]}


def matmul(a, t, out):
    left, right = t["a"], t["b"]
    for axis, size in enumerate(out["c"].dims[:-2]):
        left, right = (x.repeat_interleave(size // x.shape[axis], axis) for x in (left, right))
    return {"c": left @ right}


def activation(a, name, x):
    low, high, slope = (
        a.get("relu_lower_clip", 0),
        a.get("relu_upper_clip", math.inf),
        a.get("relu_lower_clip_slope", 0),
    )
    return {
        "relu": lambda: torch.where(x > high, high, low + F.leaky_relu(x - low, slope)),
        "sigmoid": x.sigmoid,
        "tanh": x.tanh,
        "gelu": lambda: F.gelu(x),
        "gelu_approx_tanh": lambda: F.gelu(x, approximate="tanh"),
        "swish": lambda: x * torch.sigmoid(a.get("swish_beta", 1) * x),
        "elu": lambda: F.elu(x, a.get("elu_alpha", 1)),
        "softplus": lambda: F.softplus(x, a.get("softplus_beta", 1)),
    }[name]()


def pointwise(a, t, out):
    mode, result = a["mode"], out["out_0"]
    operands = [x.expand(result.dims) for x in t.values()]
    if mode.endswith("_fwd"):
        return {"out_0": activation(a, mode[:-4], operands[0])}
    if mode.endswith("_bwd"):
        return {"out_0": gradients(partial(activation, a, mode[:-4]), operands[1:], operands[0])[0]}
    special = {
        "identity": torch.clone,
        "add_square": lambda x, y: x + y * y,
        "max_op": torch.maximum,
        "min_op": torch.minimum,
        "cmp_neq": torch.ne,
        "binary_select": lambda x, y, mask: torch.where(mask != 0, x, y),
        "gen_index": lambda x: torch.ones_like(x).cumsum(a["axis"]) - 1,
        "div": (lambda x, y: torch.where(y == 0, 0, (x / y).trunc())) if "int" in result.data_type else torch.div,
    }
    return {"out_0": (special.get(mode) or getattr(torch, mode.removeprefix("cmp_")))(*operands)}


def reduction(a, t, out):
    axes = [axis for axis, size in enumerate(out["y"].dims) if size == 1]
    rows = t["x"].unsqueeze(-1).movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes) or -1)
    modes = {"add": torch.sum, "mul": torch.prod, "min": torch.amin, "max": torch.amax, "avg": torch.mean}
    modes |= {name: partial(torch.norm, p=p) for name, p in [("amax", math.inf), ("norm1", 1), ("norm2", 2)]}
    modes["mul_no_zeros"] = lambda x, dim: torch.where(x == 0, 1, x).prod(dim)
    return {"y": modes[a["mode"]](rows, dim=-1)}


def batchnorm(a, t, out):
    running = [
        t[port].flatten().clone() if port in t else None for port in ("prev_running_mean", "prev_running_variance")
    ]
    options = True, float(t.get("momentum", 0)), float(t["epsilon"])
    results = torch.native_batch_norm(t["x"], t["scale"].flatten(), t["bias"].flatten(), *running, *options)
    return dict(zip(["y", "mean", "inv_variance", "next_running_mean", "next_running_variance"], [*results, *running]))


def batchnorm_inference(a, t, out):
    variance, epsilon = (t["variance"], float(t["epsilon"])) if "variance" in t else (t["inv_variance"] ** -2, 0.0)
    parameters = [x.flatten() for x in (t["mean"], variance, t["scale"], t["bias"])]
    return {"y": torch.native_batch_norm(t["x"], *parameters[2:], *parameters[:2], False, 0.0, epsilon)[0]}


batchnorm_inference_variance_ext = batchnorm_inference


def norm_backward(t, axes, is_centered=True):
    """Saved statistics are taken for true: they give the values, and the definition gives their derivatives."""
    kept = [1 if axis in axes else size for axis, size in enumerate(t["x"].shape)]

    def having(x, port):
        return x + (t[port].reshape(kept) - x).detach() if port in t else x

    def forward(x, scale, bias):
        centered = x - having(x.mean(axes, True), "mean") if is_centered else x
        variance = centered.square().mean(axes, True) + float(t.get("epsilon", 1e-5))
        if (saved := t.get("inv_variance", t.get("inv_rms"))) is not None:
            # Around a saved mean, which need not be the true one, the sum of the deviations still counts as zero.
            spread = (x - t["mean"].reshape(kept) if is_centered else x).square().mean(axes, True)
            variance = saved.reshape(kept) ** -2 + spread - spread.detach()
        return centered * variance.rsqrt() * scale + bias

    return dict(zip(["dx", "dscale", "dbias"], gradients(forward, [t["x"], t["scale"], t["scale"]], t["dy"])))


def batchnorm_backward(a, t, out):
    return norm_backward(t, [0, *range(2, t["x"].dim())])


def layernorm_axes(a, t):
    x, scale = t["x"].shape, t["scale"].shape
    covered = (
        len(scale) if len(scale) < len(x) else max([len(x) - at for at, size in enumerate(scale) if size > 1] + [1])
    )
    return list(range(len(x) - (a["normalized_dim_count"] or covered), len(x)))


def layernorm(a, t, out):
    shape = t["x"].shape[layernorm_axes(a, t)[0] :]
    results = torch.native_layer_norm(
        t["x"], shape, t["scale"].reshape(shape), t["bias"].reshape(shape), float(t["epsilon"])
    )
    return dict(zip(["y", "mean", "inv_variance"], results))


def layernorm_backward(a, t, out):
    return norm_backward(t, layernorm_axes(a, t))


def rmsnorm_axes(t):
    x, scale = t["x"].shape, (1,) * (t["x"].dim() - t["scale"].dim()) + t["scale"].shape
    return list(range(1 + max(axis for axis in range(len(x)) if axis == 0 or scale[axis] != x[axis]), len(x)))


def rmsnorm(a, t, out):
    x, axes, epsilon = t["x"], rmsnorm_axes(t), float(t["epsilon"])
    y = F.rms_norm(x, x.shape[axes[0] :], t["scale"].reshape(x.shape[axes[0] :]), epsilon) + t.get("bias", 0)
    return {"y": y, "inv_rms": (x.square().mean(axes) + epsilon).rsqrt()}


def rmsnorm_backward(a, t, out):
    return norm_backward(t, rmsnorm_axes(t), is_centered=False)


def windows(a, x, fill):
    x = padded(a, x, fill)
    for axis, (size, step) in enumerate(zip(a["window"], a["stride"]), 2):
        x = x.unfold(axis, size, step)
    return x.flatten(-len(a["window"]))


def positions(x):
    return torch.arange(math.prod(x.shape[2:]), dtype=torch.float64).view(x.shape[2:]).expand(x.shape)


def average(a, x):
    counted = windows(a, torch.ones_like(x), float(a["resample_mode"] == "avgpool_include_padding"))
    return windows(a, x, 0).sum(-1) / counted.sum(-1).clamp(min=1)


def resample_fwd(a, t, out):
    if a["resample_mode"] != "maxpool":
        return {"y": average(a, t["x"])}
    y, winner = windows(a, t["x"], -math.inf if a["padding_mode"] == "neg_inf_pad" else 0).max(-1, True)
    return {"y": y, "index": windows(a, positions(t["x"]), -1).gather(-1, winner)}


def resample_bwd(a, t, out):
    def select(x):
        index = t["index"].unsqueeze(-1)
        return (windows(a, x, 0) * (windows(a, positions(x), -1) == index)).sum(-1)

    return {
        "dx": gradients(
            select if a["resample_mode"] == "maxpool" else partial(average, a), [zeros(out["dx"])], t["dy"]
        )[0]
    }


def numpy_type(data_type):
    name = {"fp4_e2m1": "float4_e2m1fn", "fp6_e2m3": "float6_e2m3fn", "fp6_e3m2": "float6_e3m2fn"}.get(data_type)
    name = name or DTYPE_NAMES.get(data_type, data_type)
    return numpy.dtype(getattr(ml_dtypes, name, name))


def limits(data_type):
    info = (ml_dtypes.iinfo if "int" in data_type else ml_dtypes.finfo)(numpy_type(data_type))
    return float(info.min), float(info.max)


def rounded(x, data_type):
    """As a store does it: to nearest even, and with integers and the narrow floats saturating."""
    if data_type == "boolean":
        return (x != 0).double()
    x = x.double().round() if "int" in data_type else x.double()
    x = x if data_type in ("double", "float", "half", "bfloat16") else x.clamp(*limits(data_type))
    return torch.from_numpy(x.numpy().astype(numpy_type(data_type)).astype("float64"))


def block_scale_dequantize(a, t, out):
    x, scale = t["x"], t["scale"]
    for axis, size in enumerate(a["block_size"], x.dim() - len(a["block_size"])):
        scale = scale.repeat_interleave(size, axis).narrow(axis, 0, x.shape[axis])
    return {"y": x * (2**-scale if a["is_negative_scale"] else scale)}


def block_scale_quantize(a, t, out):
    x, axis, scale_type = t["x"], a.get("axis", t["x"].dim() - 1), numpy_type(out["scale"].data_type)
    exact = x.unflatten(axis, (-1, a["block_size"])).abs().amax(axis + 1) / limits(out["y"].data_type)[1]
    nearest = exact.numpy().astype(scale_type)
    is_below = nearest.astype("float64") < exact.numpy()
    scale = torch.from_numpy((nearest.view(f"u{scale_type.itemsize}") + is_below).view(scale_type).astype("float64"))
    each = scale.repeat_interleave(a["block_size"], axis)
    return {"y": torch.where(each == 0, 0, x / each), "scale": scale}


def route(a, t, rows, weight):
    """Row by row, as the definition reads."""
    token, starts = t["token"][0], t["first_token_offset"].flatten().long().tolist()
    index, ks = (t[port].flatten().long().tolist() if port in t else None for port in ("token_index", "token_ks"))
    result = [0 * weight[0, 0]] * rows
    for group, (start, end) in enumerate(zip(starts, [*starts[1:], len(index or token)])):
        for row in range(start, end):
            source = index[row] if a.get("mode") == "gather" else row
            target = index[row] * a["top_k"] + ks[row] if a.get("mode") == "scatter" else row
            if source < len(token) and target < rows:
                result[target] = token[source] @ weight[group % len(weight)]
    return torch.stack(result)[None]


def moe_grouped_matmul(a, t, out):
    return {"output": route(a, t, out["output"].dims[1], t["weight"])}


def moe_grouped_matmul_bwd(a, t, out):
    return {"dweight": gradients(partial(route, a, t, t["token"].shape[1]), [zeros(out["dweight"])], t["doutput"])[0]}


def cast(a, t, out):
    x, to = t["x"], out["y"].data_type
    if "int" not in to:
        return {"y": x}
    # Storing the result saturates it, as a float that becomes an integer should.
    return {"y": x.long().to(getattr(torch, to)).double() if "int" in a["x_type"] else x.trunc()}


def view(a, t, out):
    x = t["x"]
    x = x[tuple(map(slice, *(a[name] or [None] * x.dim() for name in ("start", "stop", "step"))))]
    return {"y": x.permute(a["permutation"] or list(range(x.dim())))}


def random_bits(seed, offset, count):
    """SplitMix64 of the seed and the offset, and then of the position."""

    def mix(state, counter):
        z = state + (counter + numpy.uint64(1)) * numpy.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> numpy.uint64(30)) * numpy.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> numpy.uint64(27)) * numpy.uint64(0x94D049BB133111EB)
        return z ^ z >> numpy.uint64(31)

    start = mix(*(numpy.array([int(number)]).astype("uint64") for number in (seed, offset)))
    return mix(start, numpy.arange(count, dtype="uint64"))


def uniform(seed, offset, count):
    return torch.from_numpy((random_bits(seed, offset, count) >> numpy.uint64(40)) / 2**24)


def score_draws(seed, offset, shape):
    """Scores that are eight queries or keys apart take the four quarters of the first one's number."""
    quarters = random_bits(seed, offset, math.prod(shape)).view("<u2").reshape(*shape, 2, 2)
    query, key = numpy.indices(shape[2:])
    return torch.from_numpy(quarters[:, :, query & ~8, key & ~8, query // 8 % 2, key // 8 % 2] / 2**16)


def alibi_slopes(heads):
    closest = 2 ** int(math.log2(heads))
    exponents = [8 * (h + 1) / closest for h in range(closest)] + [
        4 * (2 * h + 1) / closest for h in range(heads - closest)
    ]
    return 2 ** -torch.tensor(exponents, dtype=torch.float64).view(-1, 1, 1)


def lengths(given, sequences):
    """As `[B, 1, 1, 1]`, also from running totals."""
    return (given.diff() if given.numel() > sequences else given).view(-1, 1, 1, 1)


def scores(a, t, q, k, mask):
    factor = (
        t.get("scale", a.get("attn_scale_value", q.shape[-1] ** -0.5)) * t.get("descale_q", 1) * t.get("descale_k", 1)
    )
    i, j = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    queries = lengths(t["seq_len_q"], len(q)) if "seq_len_q" in t else q.shape[2]
    keys = lengths(t["seq_len_kv"], len(q)) if "seq_len_kv" in t else k.shape[2]
    left, right, corner = a.get("left_bound", -1), a.get("right_bound", -1), a["diagonal_alignment"] == "bottom_right"
    if a["causal_mask"] or a["causal_mask_bottom_right"]:
        left, right, corner = -1, 0, a["causal_mask_bottom_right"]
    ahead = j - i - (keys - queries if corner else 0)
    is_hidden = (ahead > right) & (right >= 0) | (ahead < -left) & (left >= 0) | (i >= queries) | (j >= keys)
    bias = mask + (alibi_slopes(q.shape[1]) * (j - i) if a["alibi_mask"] else 0)
    return (q @ for_each_head(k, q).mT * factor + bias).masked_fill(is_hidden, -math.inf)


def for_each_head(x, q):
    return x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def dropout(a, t, shape):
    """Which probabilities are kept, and their factor."""
    chance = a.get("dropout_probability", 0)
    kept = score_draws(t["seed"], t["offset"], shape) >= chance if "seed" in t else 1
    factor = 1 / t["dropout_scale_inv"] if "dropout_scale_inv" in t else 1 / (1 - chance)
    return t.get("dropout_mask", kept), t.get("dropout_scale", factor)


def sdpa(a, t, out):
    def unpaged(cache, table):
        if table not in t:
            return t[cache]
        return t[cache][t[table].flatten(1).long()].transpose(1, 2).flatten(2, 3)[:, :, : a.get("max_seq_len_kv")]

    q, k, v = t["q"], unpaged("k", "page_table_k"), unpaged("v", "page_table_v")
    if len(q) < len(k):
        return packed_sdpa(a, t, len(k))
    s = scores(a, t, q, k, t.get("attn_mask", 0))
    with_sink = torch.cat([s, t["sink_token"].expand(*s.shape[:3], 1)], -1) if "sink_token" in t else s
    if "seq_len_q" in t:
        is_padding = torch.arange(q.shape[2])[:, None] >= lengths(t["seq_len_q"], len(q))
        with_sink = with_sink.masked_fill(is_padding, -math.inf)
    stats, greatest, (kept, factor) = with_sink.logsumexp(-1, True), with_sink.amax(-1, True), dropout(a, t, s.shape)
    p = (s - stats).exp().nan_to_num(0)
    o = (p * kept * factor) @ for_each_head(v, q) * t.get("descale_v", 1) * t.get("descale_s", 1) * t.get("scale_s", 1)
    sums = {"stats": stats, "max": greatest, "sum_exp": (stats - greatest).exp().nan_to_num(0)}
    return {"o": o * t.get("scale_o", 1), "rng_dump": kept, "amax_s": p.max(), "amax_o": o.abs().max(), **sums}


def packed_sdpa(a, t, sequences):
    """Gives each sequence a batch of its own, and joins the rows that count."""
    q = t["q"]
    counts = lengths(t.get("seq_len_q", torch.full([sequences], q.shape[2] // sequences)), sequences).flatten().long()
    padded = torch.cat([q.roll(-int(start), 2) for start in counts.cumsum(0) - counts])
    results = sdpa(a, t | {"q": padded, "seq_len_q": counts}, None)
    for port in ["o", "stats", "max", "sum_exp"]:
        results[port] = torch.cat([rows[:, :count] for rows, count in zip(results[port], counts)], 1)
    return results


def sdpa_backward(a, t, out):
    """With a saved result and statistics, the gradient is that of `sum(p * (dp - sum(o * do)))` at a fixed `do`."""

    def objective(q, k, v, mask):
        s = scores(a, t, q, k, mask)
        p, (kept, factor) = (s - t["stats"].nan_to_num(neginf=0)).exp(), dropout(a, t, s.shape)
        weighted = (p * kept * factor) @ for_each_head(v, q) * t["d_o"]
        return weighted.sum() - (p * (t["o"] * t["d_o"]).sum(-1, True)).sum()

    inputs = [t["q"], t["k"], t["v"], t.get("attn_mask", torch.zeros(1, dtype=torch.float64))]
    return dict(zip(["dq", "dk", "dv", "dbias"], gradients(objective, inputs, None)))


def wrapped(x, tensor):
    """Integers wrap around where storing them would saturate."""
    is_integer = "int" in tensor.data_type
    return x.long().to(getattr(torch, tensor.data_type)).double() if is_integer else x.double()


def gather(a, t, out):
    return {"y": t["x"].index_select(a["axis"], t["indices"].flatten().long())}


def selection(a, t):
    """An index for every axis of `x`."""
    x = t["x"]
    index = list(torch.meshgrid(*map(torch.arange, x.shape), indexing="ij"))
    for axis in a["axes"]:
        index = [each.narrow(axis, 0, 1) for each in index]
    for axis, given in zip(a["axes"], t["indices"]):
        index[axis] = given.long()
    return torch.broadcast_tensors(*index)


def take(a, t, out):
    return {"y": t["x"][selection(a, t)]}


def scatter(a, t, out):
    x = t["x"]
    places = torch.arange(x.numel()).view(x.shape)[selection(a, t)]
    y, places, updates = x.flatten().clone(), places.flatten(), t["updates"].expand(places.shape).flatten()
    if a["mode"] == "replace":
        y.numpy()[places.numpy()] = updates.numpy()
        return {"y": y}
    if "int" in a["x_type"]:
        y, updates = y.long(), updates.long()
    mode = {"add": "sum", "mul": "prod", "min": "amin", "max": "amax"}[a["mode"]]
    return {"y": wrapped(y.scatter_reduce(0, places, updates, mode), out["y"])}


def concat(a, t, out):
    return {"y": (torch.stack if a["stacks"] else torch.cat)(t["inputs"], a["axis"])}


def with_margins(a, x, value=None):
    for axis, margins in enumerate(zip(a["before"], a["after"])):
        rows = x.movedim(axis, -1)
        x = F.pad(rows.reshape(1, -1, x.shape[axis]), margins, a["mode"], value)
        x = x.reshape(*rows.shape[:-1], -1).movedim(-1, axis)
    return x


def pad(a, t, out):
    return {"y": with_margins(a, t["x"], float(t["value"]) if "value" in t else None)}


def pad_backward(a, t, out):
    return {"dx": gradients(partial(with_margins, a), [zeros(out["dx"])], t["dy"])[0]}


def flip(a, t, out):
    return {"y": t["x"].flip(a["axes"])}


def roll(a, t, out):
    return {"y": t["x"].roll(a["shifts"], list(range(t["x"].dim())))}


def arange(a, t, out):
    return {"y": t["start"] + t["step"] * torch.arange(out["y"].dims[0])}


def random(a, t, out):
    count = math.prod(out["y"].dims)
    if a["distribution"] == "normal":
        radius, angle = uniform(t["seed"], t["offset"], 2 * count).view(-1, 2).unbind(1)
        return {"y": (-2 * (1 - radius).log()).sqrt() * (math.tau * angle).cos()}
    steps = {"half": 2**11, "bfloat16": 2**8}.get(out["y"].data_type, 2**24)
    return {"y": (uniform(t["seed"], t["offset"], count) * steps).floor() / steps}


def elementwise(a, t, out):
    mode, own = a["mode"], a["a_type"]
    is_exact = "int" in own or own == "boolean"
    operands = [
        x.long().to(torch.bool if own == "boolean" else getattr(torch, own)) if is_exact else x for x in t.values()
    ]
    special = {
        "trunc_divide": lambda x, y: (x / y).trunc() if is_exact else rounded(x / y, out["y"].data_type).trunc(),
        "shift_left": torch.bitwise_left_shift,
        "shift_right": torch.bitwise_right_shift,
    }
    function = special.get(mode) or getattr(torch, mode)
    if is_exact and mode in ("fmod", "remainder", "floor_divide", "trunc_divide"):
        x, y = operands
        return {"y": torch.where(y == 0, 0, function(x, torch.where(y == 0, 1, y))).double()}
    return {"y": function(*operands).double()}


def cumsum(a, t, out):
    return {"y": t["x"].cumsum(a["axis"])}


def argmax(a, t, out):
    return {"indices": (torch.argmax if a.get("largest", True) else torch.argmin)(t["x"], a["axis"]).double()}


def sort(a, t, out):
    values, indices = t["x"].sort(dim=a["axis"], descending=a["descending"], stable=True)
    return {"values": values, "indices": indices.double()}


def topk(a, t, out):
    whole = sort({"axis": -1, "descending": a.get("largest", True)}, t, out)
    return {port: result[..., : a["k"]] for port, result in whole.items()}


def interpolate(a, t, x, dims, data_type):
    """In the tensors' own precision, on which PyTorch's coordinates depend, and an axis at a time."""
    mode = {"nearest_exact": "nearest-exact", "cubic": "bicubic", "linear": "bilinear"}.get(a["mode"], a["mode"])
    corners = None if "nearest" in mode else a["align_corners"]
    x = x if data_type == "double" else x.float()
    for axis in range(2, x.dim()):
        rows = x.movedim(axis, -1)
        scale = float(t["scales"][axis - 2]) if t.get("scales") else None
        if "nearest" in mode:
            kernel = (
                torch.ops.aten.upsample_nearest1d if mode == "nearest" else torch.ops.aten._upsample_nearest_exact1d
            )
            inputs = torch.arange(x.shape[axis], dtype=x.dtype).view(1, 1, -1)
            x = x.index_select(axis, kernel(inputs, [dims[axis]], scale).flatten().long())
        else:
            kernel = getattr(torch.ops.aten, f"upsample_{mode}2d")
            # The matrix of the resize, so that the gradient is that of exactly this function.
            matrix = kernel(
                torch.eye(x.shape[axis], dtype=x.dtype)[:, None, None], [1, dims[axis]], corners, None, scale
            )
            x = (rows @ matrix[:, 0, 0]).movedim(-1, axis)
    return x.double()


def resize(a, t, out):
    return {"y": interpolate(a, t, t["x"], out["y"].dims, a["x_type"])}


def resize_backward(a, t, out):
    forward = partial(interpolate, a, t, dims=t["dy"].shape, data_type=a["dy_type"])
    return {"dx": gradients(forward, [zeros(out["dx"])], t["dy"])[0]}


def softmax(a, t, out):
    return {"s": t["p"].softmax(-1), "stats": t["p"].logsumexp(-1) / (math.log(2) if a["stats_use_log2"] else 1)}


def softmax_backward(a, t, out):
    return {"dp": torch._softmax_backward_data(t["ds"], t["s"], -1, torch.float64)}


def losses(a, t, log_probabilities):
    rows, targets = log_probabilities.flatten(0, -2), t["targets"].flatten().long()
    return F.nll_loss(rows, targets, ignore_index=a.get("ignore_index", -1), reduction="none").view(t["targets"].shape)


def cross_entropy(a, t, out):
    return {"loss": losses(a, t, t["logits"].log_softmax(-1)), "log_sum_exp": t["logits"].logsumexp(-1)}


def cross_entropy_backward(a, t, out):
    """With the saved statistic, as PyTorch's takes the saved log-probabilities."""
    saved = t["logits"] - t["log_sum_exp"].reshape(*t["logits"].shape[:-1], 1)
    (gradient,) = gradients(partial(losses, a, t), [saved], t["dloss"].expand(t["targets"].shape))
    return {"dlogits": torch._log_softmax_backward_data(gradient, saved, -1, torch.float64)}


def group_sizes(a, x):
    return x.shape[0], x.shape[1], math.prod(x.shape[2:]), a["groups"]


def group_norm(a, t, out):
    x = t["x"].contiguous()
    results = torch.native_group_norm(x, t.get("scale"), t.get("bias"), *group_sizes(a, x), float(t["epsilon"]))
    return dict(zip(["y", "mean", "inv_variance"], results))


def group_norm_backward(a, t, out):
    scale = t.get("scale", torch.ones(t["x"].shape[1], dtype=torch.float64))
    tensors = [t[port].contiguous() for port in ("dy", "x", "mean", "inv_variance")]
    results = torch.ops.aten.native_group_norm_backward(*tensors, scale, *group_sizes(a, t["x"]), [True] * 3)
    return dict(zip(["dx", "dscale", "dbias"], results))


def rotated(a, angles, x):
    width = angles.shape[-1]
    start = a.get("rope_offset_ext", x.shape[-1] - width)
    before, inner, after = x.tensor_split([start, start + width], -1)
    first, second = inner.chunk(2, -1)
    turned = inner * angles.cos() + torch.cat([-second, first], -1) * angles.sin()
    return torch.cat([before, turned, after], -1) * a.get("output_scale", 1)


def rope(a, t, out):
    return {"y": rotated(a, t["freqs"], t["x"])}


def rope_backward(a, t, out):
    return {"dx": gradients(partial(rotated, a, t["freqs"]), [zeros(out["dx"])], t["dy"])[0]}


def paged_cache_store(a, t, out):
    container = zeros(out["container"])
    tokens = t["x"].transpose(1, 2).flatten(0, 1) if t["x"].dim() == 4 else t["x"]
    for token, slot in zip(tokens, t["slot_mapping"].flatten().long().tolist()):
        if slot >= 0:
            block, row = divmod(slot, container.shape[2])
            container[block, :, row] = token * t.get("scale", 1)
    return {"container": container}


def moe_routing(a, t, out):
    ids, experts = t["topk_ids"].long(), a["num_experts"]
    pairs = sorted((e, s, k) for s, row in enumerate(ids.tolist()) for k, e in enumerate(row) if 0 <= e < experts)
    rows = torch.tensor(pairs + [(experts, -1, -1)] * (ids.numel() - len(pairs)), dtype=torch.float64)
    offsets = (rows[:, 0] < torch.arange(experts + 1)[:, None]).sum(1).double()
    return {"first_token_offset": offsets, "token_index": rows[:, 1], "token_ks": rows[:, 2]}
