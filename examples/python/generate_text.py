"""Continues a text with distilgpt2 from Hugging Face. It needs `pip install transformers`."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
parser.add_argument("--tokens", type=int, default=20)
parser.add_argument("--device", default="cpu")
parser.add_argument("--eager", action="store_true", help="leave ferrodnn out, to compare")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(options.device)
# A static cache keeps the shapes the same from one token to the next, so that one plan serves them all.
model.generation_config.cache_implementation = "static"
model.generation_config.disable_compile = True
if not options.eager:
    model.forward = torch.compile(model.forward, backend="ferrodnn")

prompt = tokenizer(options.prompt, return_tensors="pt").to(options.device)
tokens = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False, pad_token_id=tokenizer.eos_token_id)
print(tokenizer.decode(tokens[0]))
