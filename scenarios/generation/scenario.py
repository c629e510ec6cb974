"""Greedy text generation with distilgpt2 and a KV cache, streamed token by token."""

from collections.abc import Iterator
from typing import Any

import torch
from _pretrained import SENTENCES, load
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
TOKENS = 32


def build(ctx: Any) -> tuple:
    model = ctx.model = load(ctx, AutoModelForCausalLM, NAME)
    tokenizer = AutoTokenizer.from_pretrained(ctx.model_path(NAME))
    ctx.prompt = tokenizer([SENTENCES[0]] * ctx.batch, return_tensors="pt").input_ids.to(ctx.device)

    def generate(tokens: Tensor) -> Iterator[Tensor]:
        cache = None
        for _ in range(TOKENS):
            output = model(
                input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=1
            )
            tokens, cache = output.logits.argmax(-1), output.past_key_values
            yield tokens

    ctx.work(items=ctx.batch * TOKENS, unit="token")
    return generate, (ctx.prompt,)


def check(ctx: Any, output: list[Tensor]) -> None:
    """One pass over the whole text, without a cache, must choose the same tokens."""
    generated = torch.cat(output, 1)
    text = torch.cat([ctx.prompt, generated[:, :-1]], 1)
    # The parts of the model, since a backend may have compiled its `forward`.
    states = ctx.model.transformer(input_ids=text, use_cache=False).last_hidden_state
    logits = ctx.model.lm_head(states[:, -TOKENS:]).float()
    best, chosen = logits.amax(-1), logits.gather(-1, generated.unsqueeze(-1)).squeeze(-1)
    # Rounding may decide between two tokens that are almost equally likely.
    tolerance = max(1e-4, 4 * torch.finfo(ctx.dtype).eps)
    assert torch.allclose(chosen, best, rtol=tolerance), "the cache has changed a token"
