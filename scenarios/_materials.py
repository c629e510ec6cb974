"""What the material models share. Stresses and strains are 3 x 3 tensors, in MPa."""

import torch
from torch import Tensor

YOUNG, POISSON = 200_000.0, 0.3
SHEAR = YOUNG / (2 * (1 + POISSON))
BULK = YOUNG / (3 * (1 - 2 * POISSON))


def identity(like: Tensor) -> Tensor:
    return torch.eye(3, dtype=like.dtype, device=like.device)


def trace(tensor: Tensor) -> Tensor:
    return tensor.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]


def deviator(tensor: Tensor) -> Tensor:
    return tensor - trace(tensor) / 3 * identity(tensor)


def hooke(strain: Tensor) -> Tensor:
    return BULK * trace(strain) * identity(strain) + 2 * SHEAR * deviator(strain)


def directions(count: int) -> Tensor:
    """Random symmetric tensors of unit size."""
    random = torch.randn(count, 3, 3, dtype=torch.float64)
    symmetric = random + random.mT
    return symmetric / symmetric.norm(dim=(1, 2), keepdim=True)


def expect(actual: Tensor, expected: Tensor) -> None:
    precision = 1e-7 if actual.dtype == torch.float64 else 1e-3
    tolerance = precision * float(expected.abs().max())
    torch.testing.assert_close(actual.double().cpu(), expected, rtol=0, atol=tolerance)
