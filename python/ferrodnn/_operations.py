"""A method for each operation. Generated from the declarations by `ferrodnn schema python`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ._tensor import DataTypeLike, Tensor

NormFwdPhase = Literal[
    "inference",
    "training",
]

ConvMode = Literal[
    "convolution",
    "cross_correlation",
]

PointwiseMode = Literal[
    "abs",
    "add",
    "add_square",
    "binary_select",
    "ceil",
    "cmp_eq",
    "cmp_ge",
    "cmp_gt",
    "cmp_le",
    "cmp_lt",
    "cmp_neq",
    "div",
    "elu_bwd",
    "elu",
    "elu_fwd",
    "erf",
    "exp",
    "floor",
    "gelu_approx_tanh_bwd",
    "gelu_approx_tanh",
    "gelu_approx_tanh_fwd",
    "gelu_bwd",
    "gelu",
    "gelu_fwd",
    "gen_index",
    "identity",
    "log",
    "logical_and",
    "logical_not",
    "logical_or",
    "max_op",
    "min_op",
    "mul",
    "neg",
    "reciprocal",
    "relu_bwd",
    "relu",
    "relu_fwd",
    "rsqrt",
    "sigmoid_bwd",
    "sigmoid",
    "sigmoid_fwd",
    "sin",
    "softplus_bwd",
    "softplus",
    "softplus_fwd",
    "sqrt",
    "sub",
    "swish_bwd",
    "swish",
    "swish_fwd",
    "tan",
    "tanh_bwd",
    "tanh",
    "tanh_fwd",
]

DiagonalAlignment = Literal[
    "top_left",
    "bottom_right",
]

AttentionImplementation = Literal[
    "auto",
    "composite",
    "unified",
]

ReductionMode = Literal[
    "add",
    "mul",
    "min",
    "max",
    "amax",
    "avg",
    "norm1",
    "norm2",
    "mul_no_zeros",
]

ResampleMode = Literal[
    "maxpool",
    "avgpool_exclude_padding",
    "avgpool_include_padding",
]

PaddingMode = Literal[
    "padding_not_set",
    "neg_inf_pad",
    "zero_pad",
]

MoeGroupedMatmulMode = Literal[
    "none",
    "gather",
    "scatter",
]

Distribution = Literal[
    "uniform",
    "normal",
]

ElementwiseMode = Literal[
    "cos",
    "round",
    "trunc",
    "exp2",
    "expm1",
    "log1p",
    "pow",
    "fmod",
    "remainder",
    "floor_divide",
    "trunc_divide",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_not",
    "shift_left",
    "shift_right",
    "sign",
    "lerp",
]

PadMode = Literal[
    "constant",
    "reflect",
    "replicate",
    "circular",
]

ResizeMode = Literal[
    "nearest",
    "nearest_exact",
    "linear",
    "cubic",
]

ScatterMode = Literal[
    "replace",
    "add",
    "mul",
    "min",
    "max",
]


class BatchnormOutputs(NamedTuple):
    """What `batchnorm` gives."""

    y: Tensor
    mean: Tensor | None
    inv_variance: Tensor | None
    next_running_mean: Tensor | None
    next_running_variance: Tensor | None


class BatchnormBackwardOutputs(NamedTuple):
    """What `batchnorm_backward` gives."""

    dx: Tensor
    dscale: Tensor
    dbias: Tensor


class LayernormOutputs(NamedTuple):
    """What `layernorm` gives."""

    y: Tensor
    mean: Tensor | None
    inv_variance: Tensor | None


class LayernormBackwardOutputs(NamedTuple):
    """What `layernorm_backward` gives."""

    dx: Tensor
    dscale: Tensor
    dbias: Tensor


class RmsNormOutputs(NamedTuple):
    """What `rmsnorm` gives."""

    y: Tensor
    inv_rms: Tensor | None


class RmsNormBackwardOutputs(NamedTuple):
    """What `rmsnorm_backward` gives."""

    dx: Tensor
    dscale: Tensor
    dbias: Tensor | None


class SdpaOutputs(NamedTuple):
    """What `sdpa` gives."""

    o: Tensor
    stats: Tensor | None
    max: Tensor | None
    sum_exp: Tensor | None
    rng_dump: Tensor | None
    amax_s: Tensor | None
    amax_o: Tensor | None


class SdpaBackwardOutputs(NamedTuple):
    """What `sdpa_backward` gives."""

    dq: Tensor
    dk: Tensor
    dv: Tensor
    dbias: Tensor | None


class ResampleFwdOutputs(NamedTuple):
    """What `resample_fwd` gives."""

    y: Tensor
    index: Tensor | None  # type: ignore[assignment]


class BlockScaleQuantizeOutputs(NamedTuple):
    """What `block_scale_quantize` gives."""

    y: Tensor
    scale: Tensor


class TopkOutputs(NamedTuple):
    """What `topk` gives."""

    indices: Tensor
    values: Tensor | None


class SortOutputs(NamedTuple):
    """What `sort` gives."""

    values: Tensor
    indices: Tensor


class SoftmaxOutputs(NamedTuple):
    """What `softmax` gives."""

    s: Tensor
    stats: Tensor | None


class CrossEntropyOutputs(NamedTuple):
    """What `cross_entropy` gives."""

    loss: Tensor
    log_sum_exp: Tensor | None


class GroupNormOutputs(NamedTuple):
    """What `group_norm` gives."""

    y: Tensor
    mean: Tensor | None
    inv_variance: Tensor | None


class GroupNormBackwardOutputs(NamedTuple):
    """What `group_norm_backward` gives."""

    dx: Tensor
    dscale: Tensor | None
    dbias: Tensor | None


class MoeRoutingOutputs(NamedTuple):
    """What `moe_routing` gives."""

    first_token_offset: Tensor
    token_index: Tensor
    token_ks: Tensor


class Operations:
    """A number in place of an input is a constant. `True` in place of an optional output asks for it.

    An integer in place of a list is a list of one, and a mode may leave out its `_fwd`.
    """

    __slots__ = ()

    def _add(self, function: str, ports: str, outputs: str, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def conv_fprop(
        self,
        x: Tensor | float,
        w: Tensor | float,
        *,
        y: Tensor | None = None,
        pre_padding: Sequence[int] | int | None = None,
        post_padding: Sequence[int] | int | None = None,
        stride: Sequence[int] | int | None = None,
        dilation: Sequence[int] | int | None = None,
        conv_mode: ConvMode | None = None,
        padding: Sequence[int] | int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Convolution over one to three spatial axes: `y[n,k,o] = Σ x[n, g·C/G + c, o·stride + r·dilation − pre_padding] ·
        w[k,c,r]` over `c` and `r`, where `g` is the group of `k`.

        The number of groups `G` is `x`'s channels over `w`'s.

        Args:
            x: The image, `[N, C, I..]`.
            w: The filter, `[K, C/G, R..]`.
            y: `[N, K, O..]`, laid out like `x`.
            pre_padding: Zeros before the first element of `x`.
            post_padding: Zeros after the last element of `x`.
            stride: The step in `x` between outputs.
            dilation: The step in `x` between taps of the filter.
            conv_mode: Whether the filter is flipped.
            padding: The same padding before and after.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("conv_fprop", "x w y", "y", locals())[0]
        return result

    def conv_dgrad(
        self,
        dy: Tensor | float,
        w: Tensor | float,
        *,
        dx: Tensor | None = None,
        pre_padding: Sequence[int] | int | None = None,
        post_padding: Sequence[int] | int | None = None,
        stride: Sequence[int] | int | None = None,
        dilation: Sequence[int] | int | None = None,
        conv_mode: ConvMode | None = None,
        padding: Sequence[int] | int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of a convolution with respect to its image, which is also a transposed convolution.

        Elements of `dx` that no tap reaches are 0.

        Args:
            dy: The gradient of the result, `[N, K, O..]`.
            w: The filter, `[K, C/G, R..]`.
            dx: `[N, C, I..]`, laid out like `dy`. Its dims must be given, since strides and groups make them ambiguous.
            pre_padding: Zeros before the first element of `x`.
            post_padding: Zeros after the last element of `x`.
            stride: The step in `x` between outputs.
            dilation: The step in `x` between taps of the filter.
            conv_mode: Whether the filter is flipped.
            padding: The same padding before and after.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("conv_dgrad", "dy w dx", "dx", locals())[0]
        return result

    def conv_wgrad(
        self,
        dy: Tensor | float,
        x: Tensor | float,
        *,
        dw: Tensor | None = None,
        pre_padding: Sequence[int] | int | None = None,
        post_padding: Sequence[int] | int | None = None,
        stride: Sequence[int] | int | None = None,
        dilation: Sequence[int] | int | None = None,
        conv_mode: ConvMode | None = None,
        padding: Sequence[int] | int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of a convolution with respect to its filter, summed over the batch.

        Args:
            dy: The gradient of the result, `[N, K, O..]`.
            x: The image, `[N, C, I..]`.
            dw: `[K, C/G, R..]`, laid out like `x`. Its dims must be given, since strides and groups make them ambiguous.
            pre_padding: Zeros before the first element of `x`.
            post_padding: Zeros after the last element of `x`.
            stride: The step in `x` between outputs.
            dilation: The step in `x` between taps of the filter.
            conv_mode: Whether the filter is flipped.
            padding: The same padding before and after.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("conv_wgrad", "x dy dw", "dw", locals())[0]
        return result

    def matmul(
        self,
        a: Tensor | float,
        b: Tensor | float,
        *,
        c: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Batched matrix product. Strides express a transposition.

        On each batch axis one size divides the other, and the smaller operand repeats each of its matrices
        consecutively. Batch axes that an operand lacks in front have size 1, though hipDNN itself needs equal ranks.

        Args:
            a: `[B.., M, K]`.
            b: `[B.., K, N]`.
            c: `[B.., M, N]`, row-major.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("matmul", "a b c", "c", locals())[0]
        return result

    def pointwise(
        self,
        mode: PointwiseMode,
        in_0: Tensor | float,
        in_1: Tensor | float | None = None,
        in_2: Tensor | float | None = None,
        *,
        out_0: Tensor | None = None,
        relu_lower_clip: float | None = None,
        relu_upper_clip: float | None = None,
        relu_lower_clip_slope: float | None = None,
        swish_beta: float | None = None,
        elu_alpha: float | None = None,
        softplus_beta: float | None = None,
        axis: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """An elementwise function of one to three inputs, which broadcast when they are aligned from the right.

        Arithmetic on integer and boolean inputs is exact. Floats round to even when they are stored as integers, and
        integers saturate.

        Args:
            mode: The function.
            in_0: The first input.
            in_1: The second input.
            in_2: The third input.
            out_0: The result, laid out as the first input that has its dims. Given dims may be larger than every input's.
            relu_lower_clip: Where ReLU bends; 0 if absent.
            relu_upper_clip: The greatest result of ReLU; no limit if absent.
            relu_lower_clip_slope: The slope of ReLU below the lower clip; 0 if absent.
            swish_beta: The `β` of swish; 1 if absent.
            elu_alpha: The `α` of ELU; 1 if absent.
            softplus_beta: The `β` of softplus; 1 if absent.
            axis: The axis of `gen_index`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("pointwise", "in_0 out_0 in_1 in_2", "out_0", locals())[0]
        return result

    def reduction(
        self,
        mode: ReductionMode,
        x: Tensor | float,
        *,
        y: Tensor | None = None,
        is_deterministic: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Combines the elements along each axis on which `y` has size 1. Integers and booleans are combined exactly.

        Args:
            mode: How elements are combined.
            x: The input.
            y: The result, laid out like `x`. Each of its dims is that of `x`, or 1. Give them, or the axes.
            is_deterministic: Has no effect, since every reduction is deterministic.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("reduction", "x y", "y", locals())[0]
        return result

    def batchnorm(
        self,
        x: Tensor | float,
        scale: Tensor | float,
        bias: Tensor | float,
        epsilon: Tensor | float,
        *,
        y: Tensor | None = None,
        prev_running_mean: Tensor | float | None = None,
        prev_running_variance: Tensor | float | None = None,
        momentum: Tensor | float | None = None,
        mean: Tensor | Literal[True] | None = None,
        inv_variance: Tensor | Literal[True] | None = None,
        next_running_mean: Tensor | Literal[True] | None = None,
        next_running_variance: Tensor | Literal[True] | None = None,
        peer_stats: Sequence[Tensor | float] | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> BatchnormOutputs:
        """Batch normalization for training: `y = scale · (x − mean) / √(variance + epsilon) + bias`, with the mean and the
        biased variance of each channel. Every parameter and statistic is `[1, C, 1, ..]`.

        The builder creates `mean` and `inv_variance`, and the next running statistics if the previous ones are given.

        Args:
            x: `[N, C, ..]`, with more than one value in each channel.
            scale: The factor of each channel.
            bias: The term of each channel.
            epsilon: A scalar.
            y: The result, laid out as `x`.
            prev_running_mean: The running mean so far.
            prev_running_variance: The running variance so far.
            momentum: A scalar: the weight of this batch in the running statistics.
            mean: The mean of this batch.
            inv_variance: `1 / √(variance + epsilon)` of this batch.
            next_running_mean: The running mean with this batch. It may take the place of the previous one.
            next_running_variance: The running variance with the unbiased variance of this batch. It may take the place of the previous one.
            peer_stats: Statistics of other devices. They are stored, but no engine accepts any.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return BatchnormOutputs(*self._add("batchnorm", "x scale bias epsilon y prev_running_mean prev_running_variance momentum mean inv_variance next_running_mean next_running_variance peer_stats", "y mean inv_variance next_running_mean next_running_variance", locals()))

    def batchnorm_backward(
        self,
        dy: Tensor | float,
        x: Tensor | float,
        scale: Tensor | float,
        *,
        dx: Tensor | None = None,
        dscale: Tensor | None = None,
        dbias: Tensor | None = None,
        mean: Tensor | float | None = None,
        inv_variance: Tensor | float | None = None,
        peer_stats: Sequence[Tensor | float] | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> BatchnormBackwardOutputs:
        """The gradients of batch normalization for training. Every parameter and statistic is `[1, C, 1, ..]`.

        Without saved statistics they are computed again, with an epsilon of 1e-5.

        Args:
            dy: The gradient of the result.
            x: The forward input `[N, C, ..]`, with more than one value in each channel.
            scale: The forward factor.
            dx: The gradient of `x`, laid out as `x`.
            dscale: The gradient of the factor.
            dbias: The gradient of the term.
            mean: The saved mean.
            inv_variance: The saved `1 / √(variance + epsilon)`.
            peer_stats: Statistics of other devices. They are stored, but no engine accepts any.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return BatchnormBackwardOutputs(*self._add("batchnorm_backward", "dy x scale dx dscale dbias mean inv_variance peer_stats", "dx dscale dbias", locals()))

    def batchnorm_inference(
        self,
        x: Tensor | float,
        mean: Tensor | float,
        inv_variance: Tensor | float,
        scale: Tensor | float,
        bias: Tensor | float,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Batch normalization with given statistics: `y = scale · (x − mean) · inv_variance + bias`. Every parameter and
        statistic is `[1, C, 1, ..]`.

        Args:
            x: `[N, C, ..]`.
            mean: The mean of each channel.
            inv_variance: `1 / √(variance + epsilon)` of each channel.
            scale: The factor of each channel.
            bias: The term of each channel.
            y: The result, laid out as `x`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("batchnorm_inference", "x mean inv_variance scale bias y", "y", locals())[0]
        return result

    def batchnorm_inference_variance_ext(
        self,
        x: Tensor | float,
        mean: Tensor | float,
        variance: Tensor | float,
        scale: Tensor | float,
        bias: Tensor | float,
        epsilon: Tensor | float,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Batch normalization with a given mean and variance: `y = scale · (x − mean) / √(variance + epsilon) + bias`.
        Every parameter and statistic is `[1, C, 1, ..]`.

        Args:
            x: `[N, C, ..]`.
            mean: The mean of each channel.
            variance: The variance of each channel.
            scale: The factor of each channel.
            bias: The term of each channel.
            epsilon: A scalar.
            y: The result, laid out as `x`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("batchnorm_inference_variance_ext", "x mean variance scale bias y epsilon", "y", locals())[0]
        return result

    def layernorm(
        self,
        x: Tensor | float,
        scale: Tensor | float,
        bias: Tensor | float,
        epsilon: Tensor | float,
        *,
        y: Tensor | None = None,
        mean: Tensor | Literal[True] | None = None,
        inv_variance: Tensor | Literal[True] | None = None,
        forward_phase: NormFwdPhase | None = None,
        normalized_dim_count: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> LayernormOutputs:
        """Layer normalization: `y = scale · (x − mean) / √(variance + epsilon) + bias`, with the mean and the biased
        variance over the trailing axes.

        Args:
            x: The input.
            scale: The factor, with the normalized dims after any number of 1s.
            bias: The term, with the normalized dims after any number of 1s.
            epsilon: A scalar.
            y: The result, laid out as `x`.
            mean: The mean, with 1 on the normalized axes or without them.
            inv_variance: `1 / √(variance + epsilon)`, with 1 on the normalized axes or without them.
            forward_phase: Whether the builder creates the statistics.
            normalized_dim_count: How many trailing axes are normalized; 0 means those that `scale` covers.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return LayernormOutputs(*self._add("layernorm", "x scale bias epsilon y mean inv_variance", "y mean inv_variance", locals()))

    def layernorm_backward(
        self,
        dy: Tensor | float,
        x: Tensor | float,
        scale: Tensor | float,
        *,
        mean: Tensor | float | None = None,
        inv_variance: Tensor | float | None = None,
        epsilon: Tensor | float | None = None,
        dx: Tensor | None = None,
        dscale: Tensor | None = None,
        dbias: Tensor | None = None,
        normalized_dim_count: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> LayernormBackwardOutputs:
        """The gradients of layer normalization. Without saved statistics they are computed again.

        Args:
            dy: The gradient of the result.
            x: The forward input.
            scale: The forward factor.
            mean: The saved mean.
            inv_variance: The saved `1 / √(variance + epsilon)`.
            epsilon: A scalar, for statistics that are computed again; 1e-5 if absent.
            dx: The gradient of `x`, laid out as `x`.
            dscale: The gradient of the factor, laid out as `scale`.
            dbias: The gradient of the term, laid out as `scale`.
            normalized_dim_count: How many trailing axes are normalized; 0 means those that `scale` covers.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return LayernormBackwardOutputs(*self._add("layernorm_backward", "dy x scale mean inv_variance epsilon dx dscale dbias", "dx dscale dbias", locals()))

    def rmsnorm(
        self,
        x: Tensor | float,
        scale: Tensor | float,
        epsilon: Tensor | float,
        *,
        y: Tensor | None = None,
        bias: Tensor | float | None = None,
        inv_rms: Tensor | Literal[True] | None = None,
        forward_phase: NormFwdPhase | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> RmsNormOutputs:
        """RMS normalization: `y = scale · x / √(mean(x²) + epsilon) + bias`.

        The mean is over the trailing axes on which `scale` has the sizes of `x`, and never over the first.

        Args:
            x: The input, of rank 2 or more.
            scale: The factor, with the normalized dims after any number of 1s.
            epsilon: A scalar.
            y: The result, laid out as `x`.
            bias: The term, with the normalized dims after any number of 1s.
            inv_rms: `1 / √(mean(x²) + epsilon)`, with 1 on the normalized axes or without them.
            forward_phase: Whether the builder creates `inv_rms`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return RmsNormOutputs(*self._add("rmsnorm", "x scale epsilon y bias inv_rms", "y inv_rms", locals()))

    def rmsnorm_backward(
        self,
        dy: Tensor | float,
        x: Tensor | float,
        scale: Tensor | float,
        inv_rms: Tensor | float,
        *,
        dx: Tensor | None = None,
        dscale: Tensor | None = None,
        dbias: Tensor | Literal[True] | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> RmsNormBackwardOutputs:
        """The gradients of RMS normalization.

        Args:
            dy: The gradient of the result.
            x: The forward input.
            scale: The forward factor.
            inv_rms: The saved `1 / √(mean(x²) + epsilon)`.
            dx: The gradient of `x`, laid out as `x`.
            dscale: The gradient of the factor, laid out as `scale`.
            dbias: The gradient of the term, laid out as `scale`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return RmsNormBackwardOutputs(*self._add("rmsnorm_backward", "dy x scale inv_rms dx dscale dbias", "dx dscale dbias", locals()))

    def sdpa(
        self,
        q: Tensor | float,
        k: Tensor | float,
        v: Tensor | float,
        *,
        o: Tensor | None = None,
        attn_mask: Tensor | float | None = None,
        scale: Tensor | float | None = None,
        seq_len_q: Tensor | float | None = None,
        seq_len_kv: Tensor | float | None = None,
        seed: Tensor | float | None = None,
        offset: Tensor | float | None = None,
        dropout_mask: Tensor | float | None = None,
        dropout_scale: Tensor | float | None = None,
        page_table_k: Tensor | float | None = None,
        page_table_v: Tensor | float | None = None,
        block_mask: Tensor | float | None = None,
        sink_token: Tensor | float | None = None,
        descale_q: Tensor | float | None = None,
        descale_k: Tensor | float | None = None,
        descale_v: Tensor | float | None = None,
        descale_s: Tensor | float | None = None,
        scale_s: Tensor | float | None = None,
        scale_o: Tensor | float | None = None,
        stats: Tensor | Literal[True] | None = None,
        max: Tensor | Literal[True] | None = None,
        sum_exp: Tensor | Literal[True] | None = None,
        rng_dump: Tensor | Literal[True] | None = None,
        amax_s: Tensor | Literal[True] | None = None,
        amax_o: Tensor | Literal[True] | None = None,
        generate_stats: bool | None = None,
        alibi_mask: bool | None = None,
        padding_mask: bool | None = None,
        causal_mask: bool | None = None,
        causal_mask_bottom_right: bool | None = None,
        dropout_probability: float | None = None,
        attn_scale_value: float | None = None,
        left_bound: int | None = None,
        right_bound: int | None = None,
        diagonal_alignment: DiagonalAlignment | None = None,
        max_seq_len_kv: int | None = None,
        mma_core_mode: DataTypeLike | None = None,
        implementation: AttentionImplementation | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> SdpaOutputs:
        """Scaled dot-product attention: `o = softmax(scale · q·kᵀ + attn_mask) · v`, in memory that is linear in the lengths.

        Head `h` uses key head `h / (H / Hk)`, and likewise for values. A query that sees no key gives 0, and statistics of
        −∞. `q`, `k`, `v`, `o` and the statistics may be ragged, with `B + 1` offsets `[B + 1, 1, 1, 1]`: batch `b`
        starts at element `offset[b] · ragged_offset_multiplier`.

        With a page table of `B` rows, `q` may be packed: `[1, H, T, D]`, with the sequences end to end along `T`. The
        results are then packed too, and rows after the last sequence give 0 and −∞. The bounds and the causal masks apply
        within each sequence. `attn_mask`, `dropout_mask` and `rng_dump` need a batch for each.

        Args:
            q: The queries, `[B, H, Sq, D]`.
            k: The keys, `[B, Hk, Skv, D]`, or `[pages, Hk, page size, D]` with a page table.
            v: The values, `[B, Hv, Skv, Dv]`, or `[pages, Hv, page size, Dv]` with a page table.
            o: The result, `[B, H, Sq, Dv]`, row-major.
            attn_mask: Added to the scores; it broadcasts to `[B, H, Sq, Skv]`.
            scale: A scalar, in place of `attn_scale_value`.
            seq_len_q: Integers `[B]` or `[B, 1, 1, 1]`: how many queries of each batch count. The others see nothing. `[B + 1]` are running totals, whose differences are the lengths; for a `B` of 1 they need a page table, since they could also be two lengths. With a page table it may be absent: all queries count, and packed ones are split evenly.
            seq_len_kv: How many keys of each batch count, in the same forms.
            seed: An integer that, with `offset`, names the random stream of dropout. Every engine draws the same numbers.
            offset: An integer that goes with `seed`.
            dropout_mask: Multiplies the probabilities, in place of a random stream; it broadcasts to `[B, H, Sq, Skv]`.
            dropout_scale: A scalar that multiplies `dropout_mask`; `1 / (1 − dropout_probability)` if absent.
            page_table_k: Integers `[B, M]` or `[B, 1, M, 1]`: the pages of `k` that hold each batch's keys. It needs `seq_len_kv`.
            page_table_v: The same for `v`.
            block_mask: Block sparsity. It is stored, but no engine accepts it.
            sink_token: `[1, H, 1, 1]`: one more score in each softmax, which has no value. Queries past `seq_len_q` do not see it.
            descale_q: A scalar that multiplies `q`.
            descale_k: A scalar that multiplies `k`.
            descale_v: A scalar that multiplies `v`.
            descale_s: A scalar that undoes `scale_s`.
            scale_s: A scalar that multiplies the probabilities.
            scale_o: A scalar that multiplies the result.
            stats: `[B, H, Sq, 1]`: the logarithm of each softmax's denominator, for the backward pass.
            max: `[B, H, Sq, 1]`: each query's greatest score.
            sum_exp: `[B, H, Sq, 1]`: the sum of `exp(score − max)`.
            rng_dump: `[B, H, Sq, Skv]`: 1 where the random stream keeps a probability, and 0 elsewhere.
            amax_s: A scalar: the greatest probability, before dropout and `scale_s`.
            amax_o: A scalar: the greatest magnitude in the result, before `scale_o`.
            generate_stats: Whether the builder creates `stats`.
            alibi_mask: Adds `slope[h] · (j − i)` to the score of query `i` and key `j`. It needs a causal mask from the top left.
            padding_mask: Demands the lengths, which apply whenever they are connected.
            causal_mask: In place of the bounds: no key after the diagonal from the top left.
            causal_mask_bottom_right: In place of the bounds: no key after the diagonal to the bottom right.
            dropout_probability: The chance that a probability is dropped.
            attn_scale_value: The factor of the dot products; `1 / √D` without this and `scale`.
            left_bound: How many keys before the diagonal a query sees; all if absent or −1.
            right_bound: How many keys after the diagonal a query sees; all if absent or −1.
            diagonal_alignment: The diagonal that the bounds count from.
            max_seq_len_kv: `Skv` when keys and values are both paged; what the tables can hold if absent.
            mma_core_mode: A hint for hipDNN's engines, which ours ignore.
            implementation: A hint for hipDNN's engines, which ours ignore.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return SdpaOutputs(*self._add("sdpa", "q k v o attn_mask scale seq_len_q seq_len_kv seed offset dropout_mask dropout_scale page_table_k page_table_v block_mask sink_token descale_q descale_k descale_v descale_s scale_s scale_o stats max sum_exp rng_dump amax_s amax_o", "o stats max sum_exp rng_dump amax_s amax_o", locals()))

    def sdpa_backward(
        self,
        q: Tensor | float,
        k: Tensor | float,
        v: Tensor | float,
        o: Tensor | float,
        d_o: Tensor | float,
        stats: Tensor | float,
        *,
        dq: Tensor | None = None,
        dk: Tensor | None = None,
        dv: Tensor | None = None,
        scale: Tensor | float | None = None,
        attn_mask: Tensor | float | None = None,
        seq_len_q: Tensor | float | None = None,
        seq_len_kv: Tensor | float | None = None,
        seed: Tensor | float | None = None,
        offset: Tensor | float | None = None,
        dropout_mask: Tensor | float | None = None,
        dropout_scale: Tensor | float | None = None,
        dropout_scale_inv: Tensor | float | None = None,
        dbias: Tensor | Literal[True] | None = None,
        alibi_mask: bool | None = None,
        padding_mask: bool | None = None,
        causal_mask: bool | None = None,
        causal_mask_bottom_right: bool | None = None,
        dropout_probability: float | None = None,
        attn_scale_value: float | None = None,
        left_bound: int | None = None,
        right_bound: int | None = None,
        diagonal_alignment: DiagonalAlignment | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> SdpaBackwardOutputs:
        """The gradients of scaled dot-product attention, from its saved result and statistics.

        The options mean what they do in `sdpa`, and must repeat those of the forward pass. A sink token needs no port,
        since it is part of the statistics.

        Args:
            q: The queries, `[B, H, Sq, D]`.
            k: The keys, `[B, Hk, Skv, D]`.
            v: The values, `[B, Hv, Skv, Dv]`.
            o: The forward result, `[B, H, Sq, Dv]`.
            d_o: The gradient of the result.
            stats: The forward statistics, `[B, H, Sq, 1]`.
            dq: The gradient of the queries, laid out like them.
            dk: The gradient of the keys, summed over the heads that share them and laid out like them.
            dv: The gradient of the values, summed over the heads that share them and laid out like them.
            scale: A scalar, in place of `attn_scale_value`.
            attn_mask: Added to the scores.
            seq_len_q: How many queries of each batch count, as lengths or as running totals.
            seq_len_kv: The same for the keys.
            seed: With `offset`, the random stream of dropout.
            offset: An integer that goes with `seed`.
            dropout_mask: Multiplies the probabilities, in place of a random stream.
            dropout_scale: A scalar that multiplies `dropout_mask`.
            dropout_scale_inv: The reciprocal of `dropout_scale`, which stands in for it if that is absent.
            dbias: The gradient of `attn_mask`, summed over the axes along which that broadcasts.
            alibi_mask: Adds ALiBi's slopes to the scores.
            padding_mask: Demands the lengths.
            causal_mask: No key after the diagonal from the top left.
            causal_mask_bottom_right: No key after the diagonal to the bottom right.
            dropout_probability: The chance that a probability is dropped.
            attn_scale_value: The factor of the dot products.
            left_bound: How many keys before the diagonal a query sees.
            right_bound: How many keys after the diagonal a query sees.
            diagonal_alignment: The diagonal that the bounds count from.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return SdpaBackwardOutputs(*self._add("sdpa_backward", "q k v o d_o stats dq dk dv scale attn_mask seq_len_q seq_len_kv seed offset dropout_mask dropout_scale dropout_scale_inv dbias", "dq dk dv dbias", locals()))

    def resample_fwd(
        self,
        x: Tensor | float,
        *,
        y: Tensor | None = None,
        index: Tensor | Literal[True] | None = None,
        generate_index: bool | None = None,
        pre_padding: Sequence[int] | int | None = None,
        post_padding: Sequence[int] | int | None = None,
        stride: Sequence[int] | int | None = None,
        window: Sequence[int] | int | None = None,
        resample_mode: ResampleMode | None = None,
        padding_mode: PaddingMode | None = None,
        padding: Sequence[int] | int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> ResampleFwdOutputs:
        """Pooling. Element `t` of window `o` is `x` at `o·stride + t − pre_padding`.

        Args:
            x: `[N, C, I..]`.
            y: `[N, C, O..]`, laid out like `x`.
            index: Integers with the dims of `y`: each maximum's row-major position among all of `I..`, or −1 for padding.
            generate_index: Whether the builder creates `index`.
            pre_padding: Padding before the first element of `x`.
            post_padding: Padding after the last element of `x`.
            stride: The step between windows.
            window: The size of a window.
            resample_mode: What is made of a window.
            padding_mode: What padding is to a maximum.
            padding: The same padding before and after.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return ResampleFwdOutputs(*self._add("resample_fwd", "x y index", "y index", locals()))

    def resample_bwd(
        self,
        dy: Tensor | float,
        *,
        dx: Tensor | None = None,
        index: Tensor | float | None = None,
        pre_padding: Sequence[int] | int | None = None,
        post_padding: Sequence[int] | int | None = None,
        stride: Sequence[int] | int | None = None,
        window: Sequence[int] | int | None = None,
        resample_mode: ResampleMode | None = None,
        padding_mode: PaddingMode | None = None,
        padding: Sequence[int] | int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of pooling.

        Args:
            dy: The gradient of the result, `[N, C, O..]`.
            dx: `[N, C, I..]`, laid out like `dy`. Without dims it gets the smallest that give those of `dy`.
            index: The forward index, which a maximum needs. A position outside its own window goes nowhere.
            pre_padding: Padding before the first element of `x`.
            post_padding: Padding after the last element of `x`.
            stride: The step between windows.
            window: The size of a window.
            resample_mode: What is made of a window.
            padding_mode: What padding is to a maximum.
            padding: The same padding before and after.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("resample_bwd", "dy dx index", "dx", locals())[0]
        return result

    def block_scale_quantize(
        self,
        x: Tensor | float,
        block_size: int,
        *,
        y: Tensor | None = None,
        scale: Tensor | None = None,
        axis: int | None = None,
        transpose: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> BlockScaleQuantizeOutputs:
        """Quantizes blocks of consecutive elements along one axis, each with a scale of its own.

        The scale is the block's greatest magnitude over the greatest value of `y`'s type, rounded up to its own type.
        `y` is `x / scale`, rounded to nearest even, or 0 where the scale is 0. Give both outputs their types.

        Args:
            x: The input.
            block_size: The elements in a block, which must divide the size of `axis`.
            y: The quantized values, laid out like `x`.
            scale: The dims of `x` with that of `axis` divided by the block size, laid out like `x`.
            axis: The axis that blocks lie along; the last if absent.
            transpose: Whether outputs without strides get their axes rotated until `axis` is innermost.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return BlockScaleQuantizeOutputs(*self._add("block_scale_quantize", "x y scale", "y scale", locals()))

    def block_scale_dequantize(
        self,
        x: Tensor | float,
        scale: Tensor | float,
        *,
        y: Tensor | None = None,
        block_size: Sequence[int] | int | None = None,
        is_negative_scale: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Multiplies each block of elements by its scale. A product that reads the result applies the scales as it loads.

        Args:
            x: The quantized values.
            scale: One value for each block, partial ones included, with the rank of `x`.
            y: The result, laid out as `x`.
            block_size: The size of a block along the trailing axes.
            is_negative_scale: Whether the factor is `2^−scale`, and not the scale itself.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("block_scale_dequantize", "x scale y", "y", locals())[0]
        return result

    def moe_grouped_matmul(
        self,
        token: Tensor | float,
        weight: Tensor | float,
        first_token_offset: Tensor | float,
        *,
        token_index: Tensor | float | None = None,
        token_ks: Tensor | float | None = None,
        output: Tensor | None = None,
        mode: MoeGroupedMatmulMode | None = None,
        top_k: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The product of a mixture of experts: group `g` of the rows is multiplied by the weights of expert `g mod E`.

        A row whose index is out of range is skipped, and rows that nothing reaches are 0.

        Args:
            token: `[1, T, K]`.
            weight: `[E, K, N]`.
            first_token_offset: `int32 [G, 1, 1]` with `G` a multiple of `E`: the first row of each group, never decreasing.
            token_index: `int32 [1, R, 1]`, to gather or scatter.
            token_ks: `int32 [1, R, 1]`, to scatter.
            output: `[1, T, N]`, or `[1, R, N]` when gathering; row-major.
            mode: How rows are routed.
            top_k: From 1 to `E` when scattering, and otherwise 0.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("moe_grouped_matmul", "token weight first_token_offset token_index token_ks output", "output", locals())[0]
        return result

    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor | float,
        token: Tensor | float,
        first_token_offset: Tensor | float,
        *,
        dweight: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of a mixture of experts' weights: `dweight[e] = Σ token[r]ᵀ · doutput[r]` over the rows of expert `e`.

        Args:
            doutput: The gradient of the result, `[1, T, N]`.
            token: `[1, T, K]`.
            first_token_offset: `int32 [E, 1, 1]`: the first row of each expert, never decreasing.
            dweight: `[E, K, N]`, with `K` innermost.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("moe_grouped_matmul_bwd", "doutput token first_token_offset dweight", "dweight", locals())[0]
        return result

    def custom_op(
        self,
        custom_op_id: str,
        inputs: Sequence[Tensor | float] | None = None,
        *,
        outputs: Sequence[Tensor] | None = None,
        data: bytes | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> list[Tensor]:
        """An operation whose code the user registers on the handle under an id.

        It is never fused or dropped, and its operands arrive in the types and strides that they declare.

        Args:
            custom_op_id: The id, by convention `<vendor>.<operation>`.
            inputs: What it reads.
            outputs: What it writes. Their dims must be given; without strides they are row-major.
            data: Bytes that only the implementation understands.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return list(self._add("custom_op", "inputs outputs", "outputs", locals())[0])

    def view(
        self,
        x: Tensor | float,
        *,
        y: Tensor | None = None,
        start: Sequence[int] | int | None = None,
        stop: Sequence[int] | int | None = None,
        step: Sequence[int] | int | None = None,
        permutation: Sequence[int] | int | None = None,
        shape: Sequence[int] | int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Slices, then permutes, then reshapes. A step whose lists are empty is left out.

        This operation is ferrodnn's own. Into a virtual tensor it copies nothing, wherever strides can express the result.

        Args:
            x: The input.
            y: The result; row-major if it is an output without strides.
            start: The first index that is kept on each axis.
            stop: The index on each axis before which the slice ends.
            step: The positive step on each axis.
            permutation: For each axis of the permuted tensor, the axis that it was.
            shape: New dims for the same elements in row-major order. One may be −1, for as many as are left.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("view", "x y", "y", locals())[0]
        return result

    def cast(
        self,
        x: Tensor | float,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Converts to the type of `y` as Rust's `as` does, and PyTorch wherever it defines the result.

        A float that becomes an integer is truncated and saturates, with 0 for NaN. An integer wraps around. The pointwise
        `identity` rounds and saturates instead. This operation is ferrodnn's own.

        Args:
            x: The input.
            y: The result, laid out like `x`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("cast", "x y", "y", locals())[0]
        return result

    def gather(
        self,
        x: Tensor | float,
        indices: Tensor | float,
        axis: int,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Picks slices of `x` along an axis, as an embedding does. An index outside the axis fails the execution.

        Args:
            x: The table.
            indices: Integers of 32 or 64 bits, of any dims. None is negative.
            axis: The axis of `x` that is indexed.
            y: The result, row-major. It has the dims of `x`, with those of `indices` in place of the axis.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("gather", "x indices y", "y", locals())[0]
        return result

    def take(
        self,
        x: Tensor | float,
        indices: Sequence[Tensor | float],
        axes: Sequence[int] | int,
        *,
        y: Tensor | None = None,
        wraps_negative: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Picks elements: `y[p]` is `x[p]` with the coordinate on each of `axes` replaced by its `indices[p]`.

        The indices broadcast against each other and against the other axes of `x`. This is PyTorch's `gather` and, with axes
        of size 1, its advanced indexing. An index out of range fails the execution. This operation is ferrodnn's own.

        Args:
            x: The input.
            indices: For each of the axes, integers of 32 or 64 bits with the rank of `x`.
            axes: The axes of `x` that are indexed.
            y: The result, row-major. On the indexed axes it has the size of the indices.
            wraps_negative: Whether a negative index counts from the end.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("take", "x indices y", "y", locals())[0]
        return result

    def scatter(
        self,
        x: Tensor | float,
        updates: Tensor | float,
        indices: Sequence[Tensor | float],
        axes: Sequence[int] | int,
        *,
        y: Tensor | None = None,
        mode: ScatterMode | None = None,
        wraps_negative: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """A copy of `x` in which the elements that `take` would pick are updated.

        Sums have the same bits on every run. Narrow floats are summed in `float`, and integers wrap around. An index out of
        range fails the execution. This operation is ferrodnn's own.

        Args:
            x: The tensor before the updates.
            updates: The values, which broadcast to the dims that `take` would give.
            indices: For each of the axes, integers of 32 or 64 bits with the rank of `x`.
            axes: The axes of `x` that are indexed.
            y: The result, laid out as `x`.
            mode: What an update does.
            wraps_negative: Whether a negative index counts from the end.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("scatter", "x updates indices y", "y", locals())[0]
        return result

    def concat(
        self,
        inputs: Sequence[Tensor | float],
        axis: int,
        *,
        y: Tensor | None = None,
        stacks: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Joins tensors along an axis. A producer that can be fused writes its part of the result directly.

        This operation is ferrodnn's own.

        Args:
            inputs: The parts, in order. They have the same size on every other axis.
            axis: The axis of the result along which the parts follow each other.
            y: The result, laid out like the first input, or row-major if they are stacked.
            stacks: Whether that axis is a new one, which the inputs lack.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("concat", "inputs y", "y", locals())[0]
        return result

    def pad(
        self,
        x: Tensor | float,
        before: Sequence[int] | int,
        after: Sequence[int] | int,
        *,
        value: Tensor | float | None = None,
        y: Tensor | None = None,
        mode: PadMode | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Adds margins around a tensor. This operation is ferrodnn's own.

        Args:
            x: The input.
            before: The elements that are added at the start of each axis.
            after: Those at its end.
            value: The scalar that fills a `constant` margin; 0 if absent.
            y: The result, laid out like `x`.
            mode: What the margins hold.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("pad", "x value y", "y", locals())[0]
        return result

    def pad_backward(
        self,
        dy: Tensor | float,
        before: Sequence[int] | int,
        after: Sequence[int] | int,
        mode: PadMode,
        *,
        dx: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of `pad`: each element gets the sum over its copies. This operation is ferrodnn's own.

        Args:
            dy: The gradient of the padded tensor.
            before: The elements that were added at the start of each axis.
            after: Those at its end.
            mode: What the margins held.
            dx: The gradient of the input, laid out like `dy`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("pad_backward", "dy dx", "dx", locals())[0]
        return result

    def flip(
        self,
        x: Tensor | float,
        axes: Sequence[int] | int,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Reverses the order of the elements along some axes. This operation is ferrodnn's own.

        Args:
            x: The input.
            axes: The axes that are reversed.
            y: The result, laid out as `x`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("flip", "x y", "y", locals())[0]
        return result

    def roll(
        self,
        x: Tensor | float,
        shifts: Sequence[int] | int,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Moves the elements along each axis. Those that leave at one end come in at the other.

        This operation is ferrodnn's own.

        Args:
            x: The input.
            shifts: For each axis, how far the elements move towards its end. It may be negative, or more than the size.
            y: The result, laid out as `x`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("roll", "x y", "y", locals())[0]
        return result

    def arange(
        self,
        start: Tensor | float,
        step: Tensor | float,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Evenly spaced numbers: `y[i] = start + i · step`. Into an integer type, floats are truncated.

        This operation is ferrodnn's own.

        Args:
            start: A scalar.
            step: A scalar.
            y: The result. Its one dim must be given.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("arange", "start step y", "y", locals())[0]
        return result

    def elementwise(
        self,
        mode: ElementwiseMode,
        a: Tensor | float,
        b: Tensor | float | None = None,
        c: Tensor | float | None = None,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The elementwise functions that `pointwise` lacks, as PyTorch defines them. Inputs broadcast in the same way.

        Integers are exact and wrap around, and their quotients and remainders are 0 for a divisor of 0. Functions of bits
        take integers and booleans. This operation is ferrodnn's own.

        Args:
            mode: The function.
            a: The first input.
            b: The second input.
            c: The third input.
            y: The result, laid out as the first input that has its dims. Given dims may be larger than every input's.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("elementwise", "a b c y", "y", locals())[0]
        return result

    def random(
        self,
        seed: Tensor | float,
        offset: Tensor | float,
        *,
        y: Tensor | None = None,
        distribution: Distribution | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Random numbers that depend only on the seed, the offset and each element's row-major position.

        Every device draws the same ones. This operation is ferrodnn's own.

        Args:
            seed: An integer scalar.
            offset: An integer scalar. Each value names a stream of its own.
            y: The result, row-major. Its dims must be given.
            distribution: How the numbers are spread.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("random", "seed offset y", "y", locals())[0]
        return result

    def cumsum(
        self,
        x: Tensor | float,
        axis: int,
        *,
        y: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The sum of each element and those before it along an axis. Integers and booleans are summed exactly, and wrap around.

        This operation is ferrodnn's own.

        Args:
            x: The input.
            axis: The axis along which the sums run.
            y: The result, laid out as `x`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("cumsum", "x y", "y", locals())[0]
        return result

    def argmax(
        self,
        x: Tensor | float,
        axis: int,
        *,
        indices: Tensor | None = None,
        largest: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The position of the greatest or the least element along an axis. A NaN wins either way, and the first of equals.

        This operation is ferrodnn's own.

        Args:
            x: The input.
            axis: The axis that is searched.
            indices: The positions, as `int64` or `int32`. They are laid out like `x`, with size 1 on the axis.
            largest: Whether the greatest is wanted; true if absent.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("argmax", "x indices", "indices", locals())[0]
        return result

    def topk(
        self,
        x: Tensor | float,
        k: int,
        largest: bool,
        *,
        indices: Tensor | None = None,
        values: Tensor | Literal[True] | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> TopkOutputs:
        """The `k` greatest or least elements along the last axis, the best first.

        Of equal elements the earlier comes first, and NaN is greater than any number.

        Args:
            x: The input.
            k: How many are wanted.
            largest: Whether the greatest are wanted; true if absent.
            indices: Their positions, as `int64` or `int32`; row-major, with `k` on the last axis.
            values: The elements themselves.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return TopkOutputs(*self._add("topk", "x indices values", "indices values", locals()))

    def sort(
        self,
        x: Tensor | float,
        axis: int,
        *,
        values: Tensor | None = None,
        indices: Tensor | None = None,
        descending: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> SortOutputs:
        """Sorts along an axis. Equal elements keep their order, and NaN is greater than any number.

        This operation is ferrodnn's own.

        Args:
            x: The input.
            axis: The axis that is sorted.
            values: The sorted elements, laid out as `x`.
            indices: Where each came from, as `int64` or `int32`; laid out like `x`.
            descending: Whether the greatest comes first.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return SortOutputs(*self._add("sort", "x values indices", "values indices", locals()))

    def resize(
        self,
        x: Tensor | float,
        *,
        scales: Sequence[Tensor | float] | None = None,
        y: Tensor | None = None,
        mode: ResizeMode | None = None,
        align_corners: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Resamples images to another size, as PyTorch's `interpolate` does without antialiasing.

        This operation is ferrodnn's own.

        Args:
            x: `[N, C, spatial..]`, with one to three spatial axes.
            scales: A scalar for each spatial axis, or none: PyTorch's `scale_factor`, which takes the place of the ratio of the sizes.
            y: The result, laid out like `x`. Its dims must be given.
            mode: How an output is made from the inputs.
            align_corners: Whether the centres of the corner elements stay where they are. The scales then have no effect.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("resize", "x scales y", "y", locals())[0]
        return result

    def resize_backward(
        self,
        dy: Tensor | float,
        *,
        scales: Sequence[Tensor | float] | None = None,
        dx: Tensor | None = None,
        mode: ResizeMode | None = None,
        align_corners: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of `resize`. Its sums have the same bits on every run.

        A scale that is given at execution must be one for which PyTorch would choose these sizes. This operation is
        ferrodnn's own.

        Args:
            dy: The gradient of the resized images.
            scales: A scalar for each spatial axis, or none: PyTorch's `scale_factor`, which takes the place of the ratio of the sizes.
            dx: The gradient of the input, laid out like `dy`. Its dims must be given.
            mode: How an output is made from the inputs.
            align_corners: Whether the centres of the corner elements stay where they are. The scales then have no effect.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("resize_backward", "dy scales dx", "dx", locals())[0]
        return result

    def softmax(
        self,
        p: Tensor | float,
        *,
        s: Tensor | None = None,
        stats: Tensor | Literal[True] | None = None,
        stats_use_log2: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> SoftmaxOutputs:
        """`s = eᵖ / Σ eᵖ` along the last axis. A row that is all −∞ gives NaN, as in PyTorch.

        Args:
            p: The input.
            s: The result, laid out as `p`.
            stats: `ln Σ eᵖ`, with 1 on the last axis.
            stats_use_log2: Whether that logarithm is to base 2.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return SoftmaxOutputs(*self._add("softmax", "p s stats", "s stats", locals()))

    def softmax_backward(
        self,
        ds: Tensor | float,
        s: Tensor | float,
        *,
        dp: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of `softmax`: `dp = s · (ds − Σ s · ds)` along the last axis. This operation is ferrodnn's own.

        Args:
            ds: The gradient of the result.
            s: The result.
            dp: The gradient of the input, laid out as `s`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("softmax_backward", "ds s dp", "dp", locals())[0]
        return result

    def cross_entropy(
        self,
        logits: Tensor | float,
        targets: Tensor | float,
        *,
        loss: Tensor | None = None,
        log_sum_exp: Tensor | Literal[True] | None = None,
        ignore_index: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> CrossEntropyOutputs:
        """Each row's loss `ln Σ exp(logits) − logits[target]`, with the classes along the last axis.

        A target that is neither a class nor ignored fails the execution. This operation is ferrodnn's own.

        Args:
            logits: `[rows.., classes]`.
            targets: Integers of 32 or 64 bits, as `[rows..]` or `[rows.., 1]`.
            loss: The losses, row-major with the dims of the targets.
            log_sum_exp: `ln Σ exp(logits)` in the same dims, which the gradient needs.
            ignore_index: The target of the rows whose loss is 0.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return CrossEntropyOutputs(*self._add("cross_entropy", "logits targets loss log_sum_exp", "loss log_sum_exp", locals()))

    def cross_entropy_backward(
        self,
        dloss: Tensor | float,
        logits: Tensor | float,
        targets: Tensor | float,
        log_sum_exp: Tensor | float,
        *,
        dlogits: Tensor | None = None,
        ignore_index: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of `cross_entropy`: `dloss · exp(logits − log_sum_exp)`, less `dloss` at each row's target.

        This operation is ferrodnn's own.

        Args:
            dloss: The gradient of the losses, which broadcasts to the dims of the targets.
            logits: `[rows.., classes]`.
            targets: Integers of 32 or 64 bits, as `[rows..]` or `[rows.., 1]`.
            log_sum_exp: What the forward pass gave, with the dims of the targets.
            dlogits: The gradient of the logits, laid out as they are.
            ignore_index: The target of the rows whose gradient is 0.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("cross_entropy_backward", "dloss logits targets log_sum_exp dlogits", "dlogits", locals())[0]
        return result

    def group_norm(
        self,
        x: Tensor | float,
        epsilon: Tensor | float,
        groups: int,
        *,
        scale: Tensor | float | None = None,
        bias: Tensor | float | None = None,
        y: Tensor | None = None,
        mean: Tensor | Literal[True] | None = None,
        inv_variance: Tensor | Literal[True] | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> GroupNormOutputs:
        """Group normalization: `y = scale · (x − mean) / √(variance + epsilon) + bias`, with the mean and the biased variance
        over each image's group of channels. This operation is ferrodnn's own.

        Args:
            x: `[N, C, spatial..]`.
            epsilon: A scalar.
            groups: The number of groups, which divides `C`.
            scale: `[C]`; 1 if absent.
            bias: `[C]`; 0 if absent.
            y: The result, laid out as `x`.
            mean: `[N, groups]`.
            inv_variance: `1 / √(variance + epsilon)`, as `[N, groups]`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return GroupNormOutputs(*self._add("group_norm", "x epsilon scale bias y mean inv_variance", "y mean inv_variance", locals()))

    def group_norm_backward(
        self,
        dy: Tensor | float,
        x: Tensor | float,
        mean: Tensor | float,
        inv_variance: Tensor | float,
        groups: int,
        *,
        scale: Tensor | float | None = None,
        dx: Tensor | None = None,
        dscale: Tensor | Literal[True] | None = None,
        dbias: Tensor | Literal[True] | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> GroupNormBackwardOutputs:
        """The gradients of `group_norm`. This operation is ferrodnn's own.

        Args:
            dy: The gradient of the result.
            x: `[N, C, spatial..]`.
            mean: What the forward pass gave, as `[N, groups]`.
            inv_variance: What the forward pass gave, as `[N, groups]`.
            groups: The number of groups, which divides `C`.
            scale: `[C]`; 1 if absent.
            dx: The gradient of `x`, laid out as that.
            dscale: `[C]`.
            dbias: `[C]`.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return GroupNormBackwardOutputs(*self._add("group_norm_backward", "dy x mean inv_variance scale dx dscale dbias", "dx dscale dbias", locals()))

    def rope(
        self,
        x: Tensor | float,
        freqs: Tensor | float,
        *,
        y: Tensor | None = None,
        output_scale: float | None = None,
        rope_dim: int | None = None,
        rope_offset_ext: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """A rotary embedding, which turns each element of one half of a row with its partner in the other.

        For `a = x[i]` and `b = x[j]` half the rotated width later, `y[i] = a · cos f[i] − b · sin f[i]` and
        `y[j] = b · cos f[j] + a · sin f[j]`. The rest of the row is copied.

        Args:
            x: The input, of rank 2 or more.
            freqs: The angles `f`, as `float` or `double`. The last dim is the rotated width, and the others are those of `x`, or 1.
            y: The result, laid out as `x`.
            output_scale: A factor for every element; 1 if absent.
            rope_dim: The even number of elements in a row that are rotated; 0 for all.
            rope_offset_ext: The first of them. If absent, they are the last of the row.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("rope", "x freqs y", "y", locals())[0]
        return result

    def rope_backward(
        self,
        dy: Tensor | float,
        freqs: Tensor | float,
        *,
        dx: Tensor | None = None,
        output_scale: float | None = None,
        rope_dim: int | None = None,
        rope_offset_ext: int | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """The gradient of `rope` with respect to its input. This operation is ferrodnn's own.

        Args:
            dy: The gradient of the result.
            freqs: The angles `f`, as `float` or `double`. The last dim is the rotated width, and the others are those of `dy`, or 1.
            dx: The gradient of the input, laid out as `dy`.
            output_scale: A factor for every element; 1 if absent.
            rope_dim: The even number of elements in a row that are rotated; 0 for all.
            rope_offset_ext: The first of them. If absent, they are the last of the row.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("rope_backward", "dy freqs dx", "dx", locals())[0]
        return result

    def paged_cache_store(
        self,
        x: Tensor | float,
        slot_mapping: Tensor | float,
        container: Tensor,
        *,
        scale: Tensor | float | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> Tensor:
        """Writes tokens into a paged cache, and leaves the rest of it as it was in the caller's buffer.

        The token with slot `n` goes to row `n mod P` of block `n div P`. A negative slot is skipped, and one that is too
        great fails the execution. Of tokens with the same slot the last stays.

        Args:
            x: `[T, H, D]` or `[B, H, S, D]`.
            slot_mapping: Integers of 32 or 64 bits, as `[T]` or `[B, S]`.
            container: `[blocks, H, P, D]`. Its dims must be given, and it must be an output of the graph.
            scale: A scalar that multiplies the tokens before they are converted.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        result: Tensor = self._add("paged_cache_store", "x slot_mapping scale container", "container", locals())[0]
        return result

    def moe_routing(
        self,
        topk_ids: Tensor | float,
        num_experts: int,
        *,
        first_token_offset: Tensor | None = None,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
    ) -> MoeRoutingOutputs:
        """Sorts the pairs of a token and one of its choices by expert, for `moe_grouped_matmul`.

        The pairs of one expert keep their order. Those whose expert does not exist are dropped, and the rows that are left
        over hold −1.

        Args:
            topk_ids: `[S, K]`: the experts that each token chose, as integers of 32 or 64 bits.
            num_experts: `E`.
            first_token_offset: `int32 [E + 1, 1, 1]`: the number of pairs before each expert's. `moe_grouped_matmul` takes all but the last.
            token_index: `int32 [1, S · K, 1]`: each row's token.
            token_ks: `int32 [1, S · K, 1]`: which of that token's choices the row is.
            name: Any text.
            compute_data_type: The least precision of the arithmetic, if not the graph's.
        """
        return MoeRoutingOutputs(*self._add("moe_routing", "topk_ids first_token_offset token_index token_ks", "first_token_offset token_index token_ks", locals()))
