"""A narrow Llama decoder: rotary positions, grouped queries and a gated feed-forward layer."""

from typing import Any

from _architectures import LAYERS, TOKENS, tokens, workload
from transformers import LlamaConfig, LlamaForCausalLM


def build(ctx: Any) -> tuple:
    config = LlamaConfig(
        hidden_size=512,
        intermediate_size=1408,
        num_attention_heads=8,
        num_key_value_heads=2,
        num_hidden_layers=LAYERS,
        use_cache=False,
        **TOKENS,
    )
    return workload(ctx, LlamaForCausalLM(config), input_ids=tokens(ctx))
