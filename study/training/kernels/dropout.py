"""Dropout whose masks are cheap on a CPU, where torch's own can cost half as much as the layers."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """The masks follow torch's global generator. The rate is rounded down to 65,536ths."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu):
            return super().forward(input)
        count, dropped = input.numel(), int(self.p * _LEVELS)
        bits = np.random.SFC64(int(torch.randint(1 << 62, ())))
        levels = bits.random_raw(-(-count // 4)).view(np.uint16)[:count]
        mask = (levels >= dropped) * np.float32(_LEVELS / (_LEVELS - dropped))
        return input * torch.from_numpy(mask).view(input.shape)
