"""An LSTM that tags each word of a sentence."""

from typing import Any

import torch
from torch import Tensor, nn

VOCABULARY, LENGTH, TAGS = 4096, 12, 32


class Tagger(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        # The cell is written out, since torch.compile leaves nn.LSTM to eager.
        self.from_input = nn.Linear(width, 4 * width)
        self.from_state = nn.Linear(width, 4 * width, bias=False)
        self.head = nn.Linear(width, TAGS)

    def forward(self, words: Tensor) -> Tensor:
        inputs = self.from_input(self.embedding(words))
        state = memory = inputs.new_zeros(len(words), self.head.in_features)
        states = []
        for word in inputs.unbind(dim=1):
            admit, forget, candidate, emit = (word + self.from_state(state)).chunk(4, dim=1)
            memory = forget.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
            state = emit.sigmoid() * memory.tanh()
            states.append(state)
        return self.head(torch.stack(states, dim=1)).log_softmax(dim=-1)


def build(ctx: Any) -> tuple:
    words = torch.randint(VOCABULARY, (ctx.batch, LENGTH)).to(ctx.device)
    model = Tagger(1024 if ctx.device == "cuda" else 256)
    return model.to(ctx.device, ctx.dtype).train(ctx.mode == "train"), (words,)


def check(ctx: Any, log_probabilities: Tensor) -> None:
    totals = log_probabilities.float().exp().sum(dim=-1)
    torch.testing.assert_close(totals, torch.ones_like(totals), rtol=0, atol=0.02)
