"""Sentence embeddings with all-MiniLM-L6-v2."""

from typing import Any

from _pretrained import load, sentences
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def build(ctx: Any) -> tuple:
    model = load(ctx, AutoModel, NAME)

    def embed(**inputs: Tensor) -> Tensor:
        states = model(**inputs).last_hidden_state
        mask = inputs["attention_mask"].unsqueeze(-1)
        return functional.normalize((states * mask).sum(1) / mask.sum(1))

    ctx.work(items=ctx.batch, unit="sentence")
    return embed, (), sentences(ctx, NAME)
