"""The networks that read the remaining target."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_rqiqn._checks import positive
from torchrl_rqiqn.modules import ValueHead, ValueNetwork, mlp

from .targets import FINE, expected_shortfall

_RAMPS = 28


class TargetReader(ValueNetwork):
    """``network``, whose features also depend on ``"target"``: a continuous policy's network.

    Args:
        scale: the usual size of a return.
    """

    ramps: Tensor

    def __init__(self, network: ValueNetwork, scale: float) -> None:
        positive(scale=scale)
        super().__init__(network.encoder, network.head, network.observation_keys)
        self.in_keys = [*self.in_keys, "target"]
        width, self.scale = network.head.in_features, scale
        self.mix = mlp(width + _RAMPS + 1, [width], layer_norm=True)
        self.register_buffer("ramps", torch.arange(_RAMPS) - (_RAMPS - 1) / 2, persistent=False)

    def features(self, tensordict: TensorDictBase) -> Tensor:
        if (known := tensordict.get("target_features", None)) is not None:
            return known
        target = tensordict["target"].to(self.ramps.dtype) / self.scale
        code = (2 * (target / FINE).asinh() - self.ramps).clamp(-1, 1)
        return self.mix(torch.cat([super().features(tensordict), code, target.clamp(-4, 4)], -1))


class ShortfallNetwork(TargetReader):
    """``network``, reading ``"target"`` too. It also writes ``"shortfall"`` ``[..., actions]``.

    That is E[min(return - target, 0)], learned as a number of its own: at a low level it rests on a
    sliver of the distribution, which a few quantiles cannot resolve. It is ``-softplus(target -
    worth)``, so that small shortfalls are precise, and under a high target ``"worth"`` is the mean.

    Args:
        network: a ``ValueNetwork`` with a quantile head.
        actions: 1 for a critic.
        scale: the usual size of a return.
        hidden, layer_norm: the worth's own layers. Unless they are normalised, most units die.
    """

    def __init__(
        self,
        network: ValueNetwork,
        actions: int,
        scale: float,
        hidden: Sequence[int] = (96,),
        layer_norm: bool = True,
    ) -> None:
        super().__init__(network, scale)
        self.out_keys = [*self.out_keys, "shortfall", "worth"]
        self.worth = ValueHead(
            network.head.in_features,
            actions,
            hidden,
            dueling=True,
            scale=scale,
            layer_norm=layer_norm,
        )

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        worth = self.worth(features := self.features(tensordict))
        tensordict.set("shortfall", expected_shortfall(worth, tensordict["target"], self.scale))
        return tensordict.set("worth", worth).set(
            "quantiles", self.head(features, tensordict["tau"])
        )
