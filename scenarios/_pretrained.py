"""What the scenarios with pretrained weights share."""

from typing import Any

import torch

# Loading `PreTrainedModel` takes seconds. Here at the top, that is done once for many arms.
from transformers import AutoTokenizer, PreTrainedModel

SENTENCES = (
    "The train to the coast leaves at seven, and the journey takes about three hours.",
    "A new release of the library makes long documents much quicker to search.",
    "She planted tomatoes along the south wall, where the sun stays longest.",
    "Nobody in the office could say why the nightly job had failed again.",
)


def load(ctx: Any, kind: Any, name: str, **options: Any) -> PreTrainedModel:
    return kind.from_pretrained(ctx.model_path(name), **options).to(ctx.device, ctx.dtype)


def images(ctx: Any) -> torch.Tensor:
    return torch.randn(ctx.batch, 3, 224, 224).to(ctx.device, ctx.dtype)


def sentences(ctx: Any, name: str) -> dict[str, Any]:
    """A batch of sentences, as the keyword inputs of the model."""
    tokenizer = AutoTokenizer.from_pretrained(ctx.model_path(name))
    texts = [SENTENCES[number % len(SENTENCES)] for number in range(ctx.batch)]
    return dict(tokenizer(texts, padding=True, return_tensors="pt").to(ctx.device))
