"""`serve.py save FILE` stores a model's weights; `serve.py answer FILE` loads and runs it."""

import sys

import torch
from torch import nn

action, file = sys.argv[1:]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
if action == "save":
    torch.save(model.state_dict(), file)
else:
    model.load_state_dict(torch.load(file, weights_only=True))
    with torch.no_grad():
        print(model(torch.randn(1, 512)).argmax().item())
