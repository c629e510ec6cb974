"""One step of fine-tuning all-MiniLM-L6-v2 as a classifier: forward, backward and AdamW."""

from typing import Any

import torch
from _pretrained import load, sentences
from torch import Tensor
from transformers import AutoModelForSequenceClassification

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def build(ctx: Any) -> tuple:
    # Without dropout, inductor can use its own kernels and still be checked against eager.
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = load(ctx, AutoModelForSequenceClassification, NAME, **no_dropout).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)

    def step(**inputs: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model(**inputs).loss
        loss.backward()
        update()
        return loss.detach()

    # Compiling AdamW for a hundred tensors would take several minutes.
    update = torch.compiler.disable(optimizer.step)
    labels = torch.arange(ctx.batch, device=ctx.device) % 2
    ctx.work(items=ctx.batch, unit="sentence")
    return step, (), sentences(ctx, NAME) | {"labels": labels}
