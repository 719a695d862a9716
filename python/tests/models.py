"""Five public architectures, at full size or shrunk. Their weights are random."""

import timm
import torch
import transformers

IMAGE_MODELS = {
    "resnet50": ("resnet50", {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16)}),
    "mobilenetv2": ("mobilenetv2_035", {}),
    "convnext_tiny": ("convnext_tiny", {"depths": (1, 1, 2, 1), "dims": (16, 24, 32, 40)}),
}
NAMES = [*IMAGE_MODELS, "bert_base", "distilgpt2"]


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens)[0]


def create(name, batch, is_small=False):
    """The model, and an input for it: images of 224 pixels a side, or 128 tokens."""
    torch.manual_seed(0)
    if name in IMAGE_MODELS:
        small_name, small = IMAGE_MODELS[name]
        # Residual branches start at zero by default, which would hide mistakes in them.
        options = {"resnet50": {"zero_init_last": False}, "convnext_tiny": {"ls_init_value": 0.5}}.get(name, {})
        full_name = "mobilenetv2_100" if name == "mobilenetv2" else name
        model = (
            timm.create_model(small_name, **small, **options) if is_small else timm.create_model(full_name, **options)
        )
        side = 64 if is_small else 224
        return model, torch.randn(batch, 3, side, side)
    small = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2} if is_small else {}
    if name == "bert_base":
        model = transformers.BertModel(transformers.BertConfig(**small), add_pooling_layer=False)
    else:
        model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(**{"num_hidden_layers": 6, "use_cache": False} | small)
        )
    return FirstOutput(model), torch.randint(30000, (batch, 16 if is_small else 128))
