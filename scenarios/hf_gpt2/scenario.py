"""GPT-2 with the width of its smallest model."""

from typing import Any

from _architectures import LAYERS, TOKENS, tokens, workload
from transformers import GPT2Config, GPT2LMHeadModel


def build(ctx: Any) -> tuple:
    config = GPT2Config(n_layer=LAYERS, use_cache=False, **TOKENS)
    return workload(ctx, GPT2LMHeadModel(config), input_ids=tokens(ctx))
