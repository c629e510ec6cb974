"""T5's encoder and decoder, with the width of t5-small."""

from typing import Any

from _architectures import LAYERS, TOKENS, tokens, workload
from transformers import T5Config, T5ForConditionalGeneration


def build(ctx: Any) -> tuple:
    config = T5Config(num_layers=LAYERS, use_cache=False, **TOKENS)
    model = T5ForConditionalGeneration(config)
    return workload(ctx, model, input_ids=tokens(ctx), decoder_input_ids=tokens(ctx))
