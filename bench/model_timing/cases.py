"""The models and their inputs. Each imports its own library, since every model has a process to itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Case:
    """A model whose `forward(*inputs)` gives one tensor: in training, a loss."""

    model: nn.Module
    inputs: tuple[Tensor, ...]
    is_exportable: bool = True
    reset: Callable[[], None] = lambda: None
    """Restores whatever state the calls use up."""


class Wrapped(nn.Module):
    """A model that is called through a function of it and the inputs."""

    def __init__(self, inner: nn.Module, forward: Callable[..., Tensor]) -> None:
        super().__init__()
        self.inner, self._forward = inner, forward

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._forward(self.inner, *inputs)


def classifier(name: str, batch: int, *, is_training: bool = False) -> Case:
    import timm

    model = timm.create_model(name).to(memory_format=torch.channels_last)
    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    if not is_training:
        return Case(model, (images,))
    loss = Wrapped(model, lambda model, images, labels: nn.functional.cross_entropy(model(images), labels))
    return Case(loss, (images, torch.randint(1000, [batch])))


def bert(batch: int, tokens: int, *, is_training: bool = False) -> Case:
    """On padded text. Training has dropout and a masked-word loss."""
    import transformers

    config = transformers.AutoConfig.for_model("bert")
    ids = torch.randint(5, config.vocab_size, [batch, tokens])
    mask = (torch.arange(tokens) < torch.linspace(tokens, tokens // 2, batch)[:, None]).long()
    if is_training:
        model = transformers.AutoModelForMaskedLM.from_config(config)
        return Case(Wrapped(model, lambda model, ids, mask: model(ids, mask, labels=ids).loss), (ids, mask))
    model = transformers.AutoModel.from_config(config)
    return Case(Wrapped(model, lambda model, ids, mask: model(ids, mask).last_hidden_state), (ids, mask))


def llama(phase: str, batch: int, tokens: int, sizes: dict[str, Any]) -> Case:
    """The phase is `prefill`, `train`, or `decode`: one token against a static cache that holds `tokens`."""
    import transformers

    config = transformers.AutoConfig.for_model("llama", tie_word_embeddings=True, max_position_embeddings=8192, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    ids = torch.randint(config.vocab_size, [batch, tokens])
    if phase == "train":
        return Case(Wrapped(model, lambda model, ids: model(ids, labels=ids, use_cache=False).loss), (ids,))
    if phase == "prefill":
        return Case(Wrapped(model, lambda model, ids: model(ids, use_cache=False, logits_to_keep=1).logits), (ids,))
    cache = transformers.StaticCache(config, max_cache_len=tokens + 64)

    def prefill() -> None:
        cache.reset()
        with torch.no_grad():
            model(ids.to(model.device), past_key_values=cache, logits_to_keep=1)

    step = Wrapped(model, lambda model, ids: model(ids, past_key_values=cache).logits)
    return Case(step, (ids[:, :1].clone(),), is_exportable=False, reset=prefill)


def unet(batch: int, side: int, widths: tuple[int, ...]) -> Case:
    import diffusers

    model = diffusers.UNet2DConditionModel(block_out_channels=widths, cross_attention_dim=768, layers_per_block=1)
    step = Wrapped(model.to(memory_format=torch.channels_last), lambda model, *inputs: model(*inputs).sample)
    return Case(step, (torch.randn(batch, 4, side, side), torch.full([batch], 500), torch.randn(batch, 77, 768)))


def llama_sizes(width: int, layers: int, heads: int, key_heads: int, inner: int, words: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "intermediate_size": inner,
        "vocab_size": words,
    }


def suite(device: str) -> dict[str, Callable[[], Case]]:
    """What makes each case, by `group.name`."""
    gpu = device == "cuda"
    images, (texts, words), (prompts, tokens) = (64, (32, 512), (2, 2048)) if gpu else (2, (2, 128), (1, 256))
    sizes = llama_sizes(2048, 8, 32, 8, 8192, 128256) if gpu else llama_sizes(576, 30, 9, 3, 1536, 49152)
    trained_vit = "vit_base_patch16_224" if gpu else "vit_small_patch16_224"
    return {
        "infer.resnet50": lambda: classifier("resnet50", images),
        "infer.efficientnet_b1_single": lambda: classifier("efficientnet_b1", 1),
        "infer.vit": lambda: classifier("vit_base_patch16_224", images),
        "infer.bert": lambda: bert(texts, words),
        "infer.llama_prefill": lambda: llama("prefill", prompts, tokens, sizes),
        "infer.unet": lambda: unet(2, 64, (320, 640, 1280, 1280)) if gpu else unet(1, 32, (64, 128, 256, 256)),
        "decode.llama": lambda: llama("decode", 1, 960 if gpu else 192, sizes),
        "decode.llama_batched": lambda: llama("decode", 32 if gpu else 8, 448 if gpu else 64, sizes),
        "train.resnet50": lambda: classifier("resnet50", images, is_training=True),
        "train.vit": lambda: classifier(trained_vit, images, is_training=True),
        "train.bert": lambda: bert(texts // 2, words, is_training=True),
        "train.llama": lambda: llama("train", 1, tokens, sizes),
    }
