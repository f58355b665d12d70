"""Prints the token IDs of stdin and the most probable next token at each position, computed by `transformers`."""
import json
import sys

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

name = sys.argv[1]
text = sys.stdin.buffer.read().decode()
# This class applies tokenizer.json exactly. For SmolLM2, AutoTokenizer selects a class that omits digit splitting.
ids = PreTrainedTokenizerFast.from_pretrained(name)(text, add_special_tokens=False)["input_ids"]
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
with torch.no_grad():
    following = model(torch.tensor([ids])).logits[0].argmax(-1).tolist()
print(json.dumps({"ids": ids, "following": following}))
