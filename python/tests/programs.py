"""Random small PyTorch programs, as source text."""

import math
import random
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F

TYPES = [*["float32"] * 5, "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool"]
SCALARS = [0, 1, 2, -1, -3, 0.1, -1.3, 2.75, 3.0, True]
# X and Y are earlier values, D an axis, N a size, S a scalar, B a bool and T a type. <a|b> is a choice.
# `like(X, shape)` is a new input of X's type.
STEPS = """
X.<abs|neg|ceil|floor|erf|exp|log|reciprocal|rsqrt|sin|sqrt|relu|sigmoid|tanh|logical_not|cos|clone|contiguous|detach>()
F.<silu|gelu|hardswish|hardsigmoid|relu6|leaky_relu|softplus|mish>(X)
<F.gelu(X, approximate="tanh")|F.hardtanh(X, S, S)|F.leaky_relu(X, S)|X.clamp(S, S)|X.clamp(<min|max>=S)>
X <+|-|*|/|==|!=> <Y|S|like(X, X.shape[D:])|like(Y, X.shape)>
<S|Y> <+|-|*|/> X
torch.<add|sub|rsub>(X, <Y|S>, alpha=S)
torch.<maximum|minimum|logical_and|logical_or|gt|lt|ge|le>(X, <Y|like(Y, X.shape)>)
<torch.addcmul(X, Y, X, value=S)|X ** <2|3|4|-1|-2|0.5|-0.5|1|2.0>|X.to(T)|X.<tril|triu>(<0|1|-1|7>)>
<torch.where(X.gt(S), <X|S>, <Y|S>)|X.masked_fill(Y.gt(0), S)|torch.<zeros|ones>_like(X, dtype=T)|X.new_ones(N)>
X.<sum|mean|amax|amin|var|std|logsumexp>(<D|(D, D)|()>, keepdim=B)
<X.<sum|mean>(<|D, >dtype=T)|torch.var_mean(X, D, correction=<0|1|2|0.5>)[<0|1>]|X.<softmax|log_softmax>(D<|, dtype=T>)>
X.<transpose(D, D)|unsqueeze(D)|squeeze(<|D>)|flatten(<|D>)|reshape(N, -1)|select(D, <0|-1|1>)|movedim(D, D)|mT>
<X[<|..., ><1:|:-1|::2|1::3|:0|-2:>]|X.expand(N, *X.shape)|X.unsqueeze(-1).expand(*X.shape, N)|X.<chunk|split>(N, D)[-1]>
<X.unbind(D)[-1]|torch.cat([X, X], D)|X.flip(D)|X.cumsum(D)|X.diagonal()|X.unfold(D, 2, 1)|X.roll(1)>
<torch.<cat|stack>([X, <Y|like(X, X.shape)>, X], D)|X.repeat(N, *X.shape)|X.roll(<-4|1|N>, D)|F.pad(X, (<0|2|-1>, <0|1|-1>), value=S)>
<X.index_select(D, index(X, D, N))|X[<|:, |..., >index(X, D, N, 2) - 1]|X[index(X, 0, N), <|:, |..., >index(X, -1, N, 1)]|X.gather(D, index(X, D, *X.shape))>
<X.scatter_add(D, index(X, D, *X.shape), X)|X.scatter(D, index(X, D, *X.shape), S)|X.index_add(0, index(X, 0, len(X)), X, alpha=S)|X.index_put((index(X, 0, N),), X[0], B)>
<X.index_fill_(D, index(X, D, N), S)|X.index_copy_(0, index(X, 0, 1), X[-1:] * 2)|X.slice_scatter(X[1:] * 2, 0, 0, -1)|X.select_scatter(X.amax(-1), -1, <0|-1>)>
<X.<max|min>(D, B).values|X.sort(D, B).values|X.topk(1, D).values|X.<any|all>(D)|X.norm(<1|2|3>, D)|X.lerp(like(X, X.shape), S)|X.<expm1|log1p|sign>()>
<F.interpolate(X, <scale_factor=<2|1.5|0.6>|size=N>, mode="<nearest|nearest-exact|linear|bilinear|bicubic>")|F.cross_entropy(X, index(X, 1, len(X), *X.shape[2:]), ignore_index=<1|-100>)>
X.<add_|mul_|sub_|copy_>(<Y|S>)
X.<relu_()|zero_()|clamp_(S, S)|sigmoid_()|masked_fill_(X.gt(0), S)>
<X @ like(X, (X.shape[-1], N))|X @ X.mT|F.linear(X, like(X, (3, X.shape[-1])), <None|like(X, (3,))>)>
torch.<addmm|baddbmm>(like(X, <()|(1,)|(X.shape[-2],)>), X, X.mT, beta=S, alpha=S)
F.<layer_norm|rms_norm>(X, X.shape[-1:], <None|like(X, X.shape[-1:])>, eps=<1e-2|0.1>)
F.group_norm(X, <1|2|X.shape[1]>, <None|like(X, X.shape[1:2])>, <None|like(X, X.shape[1:2])>, 1e-2)
F.<batch_norm|instance_norm>(X, <None, None|stat(X), stat(X)>, <None|like(X, X.shape[1:2])>, None, B, 0.25, 1e-2)
F.max_pool<1|2|3>d(X, N, <None|1|2|3>, <0|1>, <1|1|2>, ceil_mode=B)
F.max_pool2d(X, (N, N), (N, N), <0|1|(1, 0)>, ceil_mode=B, return_indices=True)[<0|1>]
F.avg_pool<1|2|3>d(X, N, <None|1|2|3>, <0|1>, B, B)
F.adaptive_avg_pool<1|2|3>d(X, <1|2|N>)
F.conv1d(X, like(X, (N, X.shape[-2], N)), None, <1|2|3>, <0|1|4|"same">, <1|2>)
F.conv2d(<X|F.pad(X, (1, 1, 1, 1), "<reflect|circular>")>, like(X, (4, X.shape[-3], N, N)), like(X, (4,)), <1|2|(1, 3)>, <0|1|"same">, <1|2>)
F.conv2d(X, like(X, (X.shape[1] * <1|2>, 1, N, N)), None, <1|2>, <0|1|3>, <1|2>, X.shape[1])
F.conv_transpose2d(X, like(X, (X.shape[1], N, N, N)), None, <1|2|3>, <0|1|2>, <0|1>, <1|2>, <1|2>)
F.conv<3d(X, like(X, (X.shape[1], X.shape[1], N, 1, N)), None, N, 1)|_transpose1d(X, like(X, (X.shape[1], 2, N)), None, 3, 1, 2)>
attention(X, like(X, (X.shape[0], <1|X.shape[1]>, N, X.shape[3])), <is_causal=B|attn_mask=<like(X, (X.shape[2], 1))|like(X, (X.shape[2], 1)).gt(0)>>, scale=<None|0.3|-1.0|0.0>)
attention(X, X, attn_mask=like(X, (<1|X.shape[0]>, 1, <1|X.shape[2]>, X.shape[2]))<|.gt(0)>)
""".strip().splitlines()


def attention(q, k, **options):
    return F.scaled_dot_product_attention(q, k, k.cos(), enable_gqa=True, **options)


def index(x, dim, *shape):
    """Positions on an axis, some of them repeated."""
    return (torch.arange(math.prod(shape)) * 3 // 2 % x.shape[dim]).view(shape)


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    layout: str = "dense"
    seed: int = 0

    def make(self):
        """Floats are not exact in any narrower type, and some integers overflow when they are added."""
        generator = torch.Generator().manual_seed(self.seed)
        x = torch.rand((*self.shape, 2), generator=generator, dtype=torch.float64) * 4 - 2
        if self.dtype == torch.bool:
            x = x > 0
        elif not self.dtype.is_floating_point:
            x = (x * (min(torch.iinfo(self.dtype).max, 2**31) / 2 if self.seed % 4 == 1 else 4)).long()
        x = x.to(self.dtype)[..., 1]
        if self.layout == "reversed":
            order = list(range(x.ndim))[::-1]
            return x.permute(order).contiguous().permute(order)
        if self.layout == "expanded" and self.shape:
            return x[:1].expand(self.shape)
        return x if self.layout == "gaps" else x.contiguous()


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    lines: tuple[str, ...] = ()
    results: tuple[str, ...] = ()

    @property
    def source(self):
        names = ", ".join(f"x{at}" for at in range(len(self.inputs)))
        return "\n    ".join([f"def f({names}):", *self.lines, f"return {', '.join(self.results)},"])

    def run(self, trains, compile=lambda function: function, in_doubles=False):
        """The results, the inputs afterwards, and the gradients."""
        scope = {"torch": torch, "F": F, "attention": attention, "index": index}
        exec(self.source, scope)  # noqa: S102
        xs = [x.double() if in_doubles and x.is_floating_point() else x for x in map(Input.make, self.inputs)]
        leaves = [x.requires_grad_() for x in xs if trains and x.is_floating_point()]
        ys = compile(scope["f"])(*xs)
        losses = [(y * Input(y.shape, torch.bfloat16).make().to(y.dtype)).sum() for y in ys if y.requires_grad]
        return [*ys, *xs, *(torch.autograd.grad(sum(losses), leaves, materialize_grads=True) if losses else ())]


class Generator:
    """Tries random steps, and keeps those for which eager PyTorch gives finite values."""

    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        rank = draw.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5])
        shape = [draw.choice([self.size()] * 24 + [0, 8, 8, 17, 17, 33]) for _ in range(rank)]
        types = [getattr(torch, draw.choice(TYPES)) for _ in range(2)]
        self.program = Program(tuple(self.input(shape[draw.choice([0, 0, at]) :], types[at]) for at in range(2)))
        self.values = {f"x{at}": it.make() for at, it in enumerate(self.program.inputs)}

    def finish(self):
        length = self.draw.randint(2, 9)
        for _ in range(200):
            if len(self.program.lines) < length:
                self.try_step(self.filled_in(self.draw.choice(STEPS)))
        names = list(self.values)
        return replace(self.program, results=(*self.draw.sample(names, self.draw.randint(0, 2)), names[-1]))

    def size(self):
        return self.draw.choice([1, 2, 2, 3, 3, 4, 5])

    def input(self, shape, dtype):
        layout = self.draw.choice(["dense"] * 4 + ["gaps", "reversed", "expanded"])
        return Input(tuple(shape), dtype, layout, self.draw.randrange(1000))

    def filled_in(self, text):
        draw, names = self.draw, list(self.values)
        while "<" in text:
            start = text.rindex("<")
            end = text.index(">", start)
            text = text[:start] + draw.choice(text[start + 1 : end].split("|")) + text[end + 1 :]
        x, y = draw.choice(names + names[-1:] * 4), draw.choice(names)
        letters = {
            "X": lambda: x,
            "Y": lambda: y,
            "N": self.size,
            "D": lambda: draw.randint(-2, 2),
            "B": lambda: draw.random() < 0.5,
            "S": lambda: draw.choice(SCALARS),
            "T": lambda: f"torch.{draw.choice(TYPES)}",
        }
        return re.sub(r"\b[XYNDBST]\b", lambda letter: str(letters[letter[0]]()), text)

    def try_step(self, text):
        inputs, name = list(self.program.inputs), f"v{len(self.program.lines)}"

        def new_input(match):
            model, is_statistic = self.values[match[2]], match[1] == "stat"
            inputs.append(
                self.input(model.shape[1:2] if is_statistic else eval(match[3], {}, self.values), model.dtype)
            )
            return f"x{len(inputs) - 1}" + (".detach().abs()" if is_statistic else "")

        try:
            text = re.sub(r"\b(like|stat)\((\w+)(?:, ((?:[^()]|\([^()]*\))*))?\)", new_input, text)
            longer = Program(tuple(inputs), (*self.program.lines, f"{name} = {text}"), (name,))
            result = longer.run(trains=False)[0]
        except Exception:  # noqa: BLE001 - most steps do not fit their operands
            return
        if result.numel() < 50_000 and result.ndim < 7 and result.isfinite().all():
            self.program, self.values[name] = longer, result
