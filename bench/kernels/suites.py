"""What is timed. A name starts with its group."""

from collections.abc import Iterator
from dataclasses import replace

import cases
from cases import Case, Conv

Suite = Iterator[tuple[str, Case]]
DIRECTIONS = ("fprop", "dgrad", "wgrad")


def layer(batch: int, size: int, c: int, k: int, taps: int, stride: int = 1, **rest: int) -> Conv:
    return Conv(batch, (size, size), c, k, (taps, taps), stride, **rest)


def tuned(is_gpu: bool) -> Suite:
    """Layers of ResNet-50, ResNeXt, ConvNeXt, MobileNetV2, a 3-D U-Net, BERT and Llama, on which the engines were profiled."""
    batch, rows = (128, 16384) if is_gpu else (8, 2048)
    layers = {
        "stem": layer(batch, 224, 3, 64, 7, 2),
        "1x1_56": layer(batch, 56, 64, 256, 1),
        "1x1_14": layer(batch, 14, 1024, 256, 1),
        "3x3_56": layer(batch, 56, 64, 64, 3),
        "3x3_14": layer(batch, 14, 256, 256, 3),
        "3x3_strided": layer(batch, 56, 128, 128, 3, 2),
        "3x3_nchw": layer(batch, 28, 128, 128, 3, channels_last=False),
        "grouped": layer(batch, 28, 256, 256, 3, groups=32),
        "depthwise_7x7": layer(batch, 56, 96, 96, 7, groups=96),
        "depthwise_strided": layer(batch, 112, 96, 96, 3, 2, groups=96),
        "3d": Conv(batch // 8, (32, 32, 32), 32, 32, (3, 3, 3)),
    }
    for name, p in layers.items():
        yield from (
            (f"conv.{name}_{way}", cases.conv(p, way)) for way in DIRECTIONS if (name, way) != ("stem", "dgrad")
        )
    middle, heads = layer(batch, 28, 128, 128, 3), (4, 16, 4096, 128) if is_gpu else (1, 8, 1024, 64)
    yield "fused.conv_bias_relu", cases.conv_bias_relu(middle)
    yield "fused.conv_bn_add_relu", cases.conv_bn_add_relu(layers["1x1_56"])
    yield "fused.conv_backward", cases.conv_backward(middle)
    yield "fused.separable_conv", cases.separable_conv(layer(batch, 56, 144, 144, 3, groups=144), 24)
    yield "fused.matmul_bias_gelu", cases.matmul_bias_gelu(rows // 2, 768, 3072)
    yield "fused.swiglu", cases.swiglu(rows // 4, *((2048, 5632) if is_gpu else (1024, 2816)))
    yield "fused.pointwise_chain", cases.pointwise_chain(rows, 4096)
    yield "fused.softmax", cases.softmax(rows, 4096)
    yield "fused.add_rmsnorm", cases.add_rmsnorm(rows, 4096)
    yield "fused.batchnorm_relu", cases.batchnorm_relu((batch, 256, 56, 56))
    yield "matmul.square", cases.matmul(*[4096 if is_gpu else 1024] * 3)
    yield "matmul.skinny", cases.matmul(16, 4096, 14336 if is_gpu else 4096)
    yield "matmul.batched", cases.matmul(197, 64, 197, [12 * batch])
    yield "norm.layernorm", cases.layernorm(4 * rows, 768)
    yield "norm.layernorm_backward", cases.layernorm_backward(4 * rows, 768)
    yield "norm.batchnorm_backward", cases.batchnorm_backward((batch, 256, 56, 56))
    yield "attention.causal", cases.attention(heads, heads, is_causal=True)
    yield "attention.causal_training", cases.attention(heads, heads, is_causal=True, is_training=True)
    yield "attention.encoder", cases.attention(*[(batch // 4, 12, 512, 64)] * 2)
    yield "attention.decode", cases.attention((batch // 8, 32, 1, 128), (batch // 8, 8, 4096, 128))
    if is_gpu:
        yield from masked()
        return
    yield from ((f"bf16.3x3_{way}", cases.conv(middle, way)) for way in DIRECTIONS)
    yield "bf16.matmul_bias_gelu", cases.matmul_bias_gelu(1024, 768, 3072)
    yield "bf16.attention", cases.attention(heads, heads, is_causal=True)


def masked() -> Suite:
    """Attention with a mask tensor: of padding, of padding and the future, and a bias for each head."""
    text, prompt, cache = (32, 12, 512, 64), [(2, heads, 3000, 128) for heads in (16, 4)], (32, 8, 1024, 128)
    padded, causal = cases.padding_mask(32, 512, 512), cases.padding_mask(2, 3000, 3000, is_causal=True)
    yield "masked.padded", cases.attention(text, text, mask=padded)
    yield "masked.padded_training", cases.attention(text, text, mask=padded, is_training=True)
    yield "masked.causal", cases.attention(*prompt, mask=causal)
    yield "masked.causal_training", cases.attention(*prompt, mask=causal, is_training=True)
    yield "masked.decode", cases.attention((32, 32, 1, 128), cache, mask=cases.padding_mask(32, 1, 1024))
    yield "masked.bias", cases.attention(text, text, mask=cases.Input((1, 12, 512, 512)))


def unseen(is_gpu: bool) -> Suite:
    """Layers of other networks, which are only ever measured. A batch of 1 is inference; the others take turns at the gradients too."""
    layers = {
        "alexnet_5x5": layer(8, 27, 64, 192, 5),
        "alexnet_3x3": layer(8, 13, 384, 256, 3),
        "vgg_112": layer(2, 112, 128, 128, 3),
        "vgg_28": layer(2, 28, 512, 512, 3),
        "vgg_224_b1": layer(1, 224, 64, 64, 3),
        "inception_1x7": Conv(8, (17, 17), 160, 160, (1, 7)),
        "inception_3x3": layer(8, 35, 96, 96, 3),
        "inception_5x5_b1": layer(1, 35, 48, 64, 5),
        "densenet_3x3": layer(8, 28, 128, 32, 3),
        "densenet_1x1": layer(8, 14, 736, 128, 1),
        "squeezenet_3x3_b1": layer(1, 55, 16, 64, 3),
        "efficientnet_5x5": layer(8, 28, 240, 240, 5, groups=240),
        "efficientnet_5x5_strided": layer(8, 56, 144, 144, 5, 2, groups=144),
        "efficientnet_1x1": layer(8, 14, 672, 112, 1),
        "efficientnet_stem_b1": layer(1, 224, 3, 32, 3, 2),
        "mobilenet3_3x3_b1": layer(1, 14, 480, 480, 3, groups=480),
        "shufflenet_1x1": layer(8, 14, 116, 116, 1),
        "regnet_grouped": layer(8, 14, 336, 336, 3, groups=14),
        "regnet_grouped_strided": layer(8, 28, 208, 208, 3, 2, groups=26),
        "xception_3x3": layer(8, 19, 728, 728, 3, groups=728),
        "yolo_strided_b1": layer(1, 160, 64, 128, 3, 2),
        "yolo_3x3_b1": layer(1, 40, 128, 128, 3),
        "yolo_1x1_b1": layer(1, 20, 1024, 512, 1),
        "deeplab_dilated": layer(2, 33, 320, 256, 3, dilation=6),
        "unet_nchw": layer(2, 128, 64, 64, 3, channels_last=False),
        "fpn_1x1_nchw": layer(2, 50, 512, 256, 1, channels_last=False),
        "diffusion_3x3_b1": layer(1, 32, 320, 320, 3),
        "esrgan_3x3_b1": layer(1, 96, 160, 32, 3),
        "vit_patches": layer(4, 224, 3, 768, 16, 16),
        "swin_patches": layer(8, 224, 3, 96, 4, 4),
        "whisper_1d": Conv(2, (3000,), 80, 384, (3,), channels_last=False),
        "wav2vec_1d_b1": Conv(1, (1599,), 512, 512, (3,), 2, channels_last=False),
        "c3d": Conv(2, (8, 28, 28), 64, 128, (3, 3, 3)),
        "r2plus1d_temporal": Conv(2, (8, 28, 28), 288, 128, (3, 1, 1)),
    }
    trained = [name for name, p in layers.items() if p.batch > 1 and p.c > 3]
    for name, p in layers.items():
        way = DIRECTIONS[trained.index(name) % 3] if name in trained else "fprop"
        batch = 8 * p.batch if is_gpu and p.batch > 1 else p.batch
        yield f"unseen.{name}_{way}", cases.conv(replace(p, batch=batch), way)


def constant() -> Suite:
    """Layers of ResNet-50, MobileNetV2 and BERT at batch 1, whose weights both sides pack ahead."""
    layers = {
        "stem": layer(1, 224, 3, 64, 7, 2),
        "1x1_56": layer(1, 56, 64, 256, 1),
        "1x1_14": layer(1, 14, 1024, 256, 1),
        "1x1_7": layer(1, 7, 512, 2048, 1),
        "3x3_56": layer(1, 56, 64, 64, 3),
        "3x3_28": layer(1, 28, 128, 128, 3),
        "3x3_14": layer(1, 14, 256, 256, 3),
        "3x3_7": layer(1, 7, 512, 512, 3),
        "3x3_strided": layer(1, 56, 128, 128, 3, 2),
        "depthwise": layer(1, 56, 144, 144, 3, groups=144),
    }
    yield from ((f"constant.{name}", cases.conv(p, "fprop")) for name, p in layers.items())
    yield "constant.classifier", cases.matmul(1, 2048, 1000)
    yield "constant.feed_forward", cases.matmul(128, 768, 3072)


def everything(device: str) -> Suite:
    yield from tuned(device != "cpu")
    yield from unseen(device != "cpu")
    if device == "cpu":
        yield from constant()
