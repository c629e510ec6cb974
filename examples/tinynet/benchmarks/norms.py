import tinynet
import torch


class Norm:
    params = (256, 1024)
    param_names = ("width",)

    def setup(self, width):
        self.tokens = torch.randn(256, width)

    def time_normalize(self, width):
        tinynet.normalize(self.tokens)
