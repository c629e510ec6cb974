import pytest
import tinynet
import torch


@pytest.mark.parametrize("length", [64, 512])
def test_attend(benchmark, length):
    tokens = torch.randn(2, 4, length, 32)
    assert benchmark(tinynet.attend, tokens).shape == tokens.shape
