"""Small models of many families are one ferrodnn graph in each direction, with eager's results."""

import copy

import pytest

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

import torch.nn.functional as F
from test_torch import assert_is_whole, compiled
from torch import nn

pytestmark = pytest.mark.usefixtures("fresh_compiler")

WORDS = 50
SIZES = {"vocab_size": WORDS, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
DECODER = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2}


def causal(family, **sizes):
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **sizes))
    return model, lambda model, ids, mask, _: model(ids, mask, labels=ids, use_cache=False).loss


def bert():
    model = hf.BertForMaskedLM(hf.BertConfig(**SIZES, num_attention_heads=2))
    return model, lambda model, ids, mask, _: model(ids, mask, labels=ids).loss


def whisper_decoder():
    sizes = {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 24}
    model = hf.WhisperForCausalLM(
        hf.WhisperConfig(vocab_size=WORDS, pad_token_id=0, bos_token_id=1, eos_token_id=2, **sizes)
    )
    return model, lambda model, ids, mask, image: model(ids, mask, (image[:, 0],), labels=ids, use_cache=False).loss


def swin():
    config = hf.SwinConfig(image_size=16, patch_size=2, embed_dim=8, depths=[2], num_heads=[2], window_size=3)
    return hf.SwinForImageClassification(config), lambda model, ids, _, image: model(image, ids[:, 0] % 2).loss


class Segmenter(nn.Module):
    """A skip connection, and pooling at several scales."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 4, 3, 2, 1, padding_mode="reflect"), nn.Conv2d(12, 5, 1)

    def forward(self, image):
        x = F.elu(self.stem(image.contiguous(memory_format=torch.channels_last)))
        scales = [F.interpolate(F.adaptive_avg_pool2d(x, side), x.shape[2:], mode="bilinear") for side in (1, 3)]
        return F.interpolate(self.head(torch.cat([x, *scales], 1)), scale_factor=2)


def segmenter():
    return Segmenter(), lambda model, _, __, image: F.cross_entropy(model(image), image.argmax(1), ignore_index=2)


FAMILIES = {
    "llama": lambda: causal("llama", **DECODER),
    "mixtral": lambda: causal("mixtral", **DECODER, num_local_experts=4),
    **{family.__name__: family for family in (bert, whisper_decoder, swin, segmenter)},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_training_step(name, device):
    if name == "mixtral":
        pytest.importorskip("transformers", minversion="5.27")  # 5.17's gradient of the experts cannot be traced
    model, loss = FAMILIES[name]()
    model.to(device).eval()  # without dropout
    ids, mask = torch.randint(WORDS, [2, 7]), torch.arange(7) < torch.tensor([[7], [4]])
    inputs = [x.to(device) for x in (ids, mask.long(), torch.randn(2, 3, 16, 16))]

    def step(loss):
        value = loss(model, *inputs)
        return value, torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)

    torch.testing.assert_close(step(compiled(loss)), step(loss))
    assert_is_whole()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(cache, device):
    eager = causal("llama", **DECODER)[0].to(device).eval()
    ours = copy.deepcopy(eager)
    ours.forward = compiled(ours.forward, dynamic=cache == "dynamic")
    ids = torch.randint(3, WORDS, [1, 5], device=device)
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "cache_implementation": cache, "disable_compile": True}
    options |= {"do_sample": False, "pad_token_id": 0, "return_dict_in_generate": True, "output_logits": True}
    torch.testing.assert_close(*(model.generate(ids, **options).logits for model in (ours, eager)))
    assert_is_whole()


@pytest.mark.parametrize("optimizer, foreach", [("AdamW", True), ("AdamW", False), ("RMSprop", True)])
def test_an_optimizers_step_with_clipping(optimizer, foreach, device):
    def train(wrap):
        torch.manual_seed(0)
        parameters = [torch.randn(shape, device=device, requires_grad=True) for shape in [(5, 7), (3,)]]
        state = getattr(torch.optim, optimizer)(parameters, foreach=foreach)
        step = wrap(lambda: (nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True), state.step()))
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            step()
        return parameters

    torch.testing.assert_close(train(lambda step: torch.compile(step, backend="ferrodnn")), train(lambda step: step))
    assert_is_whole()
