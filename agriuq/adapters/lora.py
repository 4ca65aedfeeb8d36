"""Low-rank adaptation (Hu et al., 2021)."""

import torch.nn.functional as F
from torch import Tensor, nn

from agriuq.adapters.core import Adapter, Layer


class LoRA(Adapter):
    """y = W₀x + (α/r)·B·A·dropout(x), with B starting at 0.

    A rank above the layer's size is clipped, and α/r stays what was asked for.
    """

    def __init__(self, base: Layer, rank: int, alpha: float, dropout: float = 0.0) -> None:
        super().__init__(base)
        outputs, inputs = base.weight.flatten(1).shape
        r = min(rank, outputs, inputs)
        self.A = nn.Parameter(nn.init.kaiming_uniform_(base.weight.new_empty(r, inputs), 5**0.5))
        self.B = nn.Parameter(base.weight.new_zeros(outputs, r))
        self.scale = alpha / rank
        self.dropout = nn.Dropout(dropout)

    def adapt(self, W0: Tensor) -> Tensor:
        return W0 + self.scale * self.B @ self.A

    def forward(self, x: Tensor) -> Tensor:
        base, A, B = self.base, self.A, self.scale * self.B
        if type(base) is nn.Linear:
            update = F.linear(F.linear(self.dropout(x), A), B)
        elif type(base) is nn.Conv2d and base.groups == 1:
            kernels = A.view(-1, *base.weight.shape[1:])
            update = F.conv2d(
                base._conv_forward(self.dropout(x), kernels, None), B[..., None, None]
            )
        else:
            # Groups do not factor, and a subclass may pad or rescale: go through the weight.
            return super().forward(x)
        y: Tensor = base(x) + update
        return y
