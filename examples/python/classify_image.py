"""Names what is in a picture, with ResNet-50 from Hugging Face. It needs `pip install timm`."""

import argparse

import timm
import torch
from PIL import Image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image")
parser.add_argument("--device", default="cpu")
options = parser.parse_args()

model = timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True).eval().to(options.device)
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
pixels = prepare(Image.open(options.image).convert("RGB"))[None].to(options.device)

with torch.no_grad():
    scores = torch.compile(model, backend="ferrodnn", options={"freeze": True})(pixels)

best = scores[0].softmax(0).topk(5)
for probability, index in zip(best.values.tolist(), best.indices.tolist()):
    print(f"{probability:6.1%}  {timm.data.ImageNetInfo().index_to_description(index)}")
