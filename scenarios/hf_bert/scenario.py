"""BERT with the width of bert-base, predicting masked tokens."""

from typing import Any

from _architectures import LAYERS, TOKENS, tokens, workload
from transformers import BertConfig, BertForMaskedLM


def build(ctx: Any) -> tuple:
    config = BertConfig(num_hidden_layers=LAYERS, **TOKENS)
    return workload(ctx, BertForMaskedLM(config), input_ids=tokens(ctx))
