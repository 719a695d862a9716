"""Answers a question with SmolLM2-135M-Instruct in four bits. It needs `pip install transformers torchao`."""

import argparse
import copy
import time

import torch
from torchao.quantization import IntxWeightOnlyConfig, MappingType, PerGroup, quantize_
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
parser.add_argument("--tokens", type=int, default=40)
parser.add_argument("--eager", action="store_true", help="leave ferrodnn out, to compare")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
# The last layer shares its weights with the embedding, which stays as it is.
model.lm_head = copy.deepcopy(model.lm_head)
quantize_(model, IntxWeightOnlyConfig(torch.int4, PerGroup(32), MappingType.ASYMMETRIC))
# A static cache keeps the shapes the same from one token to the next, so that one plan serves them all.
model.generation_config.cache_implementation = "static"
model.generation_config.disable_compile = True
if not options.eager:
    # Frozen weights are packed once, two to a byte.
    model.forward = torch.compile(model.forward, backend="ferrodnn", options={"freeze": True})

messages = [{"role": "user", "content": options.prompt}]
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
for run in ("first", "second"):
    start = time.perf_counter()
    tokens = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False)[0, prompt.input_ids.shape[1] :]
    print(f"The {run} run made {len(tokens)} tokens in {time.perf_counter() - start:.2f} s.")
print(tokenizer.decode(tokens, skip_special_tokens=True))
