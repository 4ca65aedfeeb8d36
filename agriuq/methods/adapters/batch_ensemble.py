"""BatchEnsemble (Wen et al., 2020): one weight, and a rank-one scale on it for each member."""

from torch import Tensor, nn

from agriuq.methods.adapters.core import Adapter, Layer, count_inputs, scale_inputs


class RankOneScales(Adapter):
    """The BatchEnsemble layer W_m = W ∘ (r_m·s_mᵀ), with r and s starting at 1 + σε."""

    head_lr_parameters = ("r", "s")

    def __init__(self, base: Layer, sets: int, sigma: float) -> None:
        super().__init__(base, sets)
        self.r = nn.Parameter(base.weight.new_empty(sets, len(base.weight)).normal_(1, sigma))
        self.s = nn.Parameter(base.weight.new_empty(sets, count_inputs(base)).normal_(1, sigma))

    def adapt(self, W0: Tensor) -> Tensor:
        """Return the weight with its rows scaled by r_m and its input channels by s_m."""
        return self.own(self.r)[:, None] * scale_inputs(self.base, W0, self.own(self.s))

    def forward(self, x: Tensor) -> Tensor:
        """Return r ∘ (W·(s ∘ x)) + b, without building each member's weight where possible."""
        if not self.factorable:
            return super().forward(x)
        y = self.down(x * self.spread(self.own(self.s), x), self.base.weight)
        return self.add_bias(y * self.spread(self.own(self.r), y))
