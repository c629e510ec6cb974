"""`bias_relu(x, bias)` is `relu(x + bias)` in one pass over memory."""

from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_ops.so"))
bias_relu = torch.ops.fused_ops.bias_relu.default
