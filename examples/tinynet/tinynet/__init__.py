import torch
from torch.nn import functional


def attend(tokens: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(tokens, tokens, tokens)


def normalize(tokens: torch.Tensor) -> torch.Tensor:
    return tokens * torch.rsqrt(tokens.square().mean(-1, keepdim=True) + 1e-6)
