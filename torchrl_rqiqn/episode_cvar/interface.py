"""An exported policy that carries its remaining target in its state."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from torchrl_rqiqn.deploy.interfaces import Interface, WithState

from .targets import next_target


class TargetInterface(WithState):
    """Takes the last step's ``reward`` ``[B]`` too. Its state is the target, and a flag."""

    def __init__(self, inner: Interface, scale: float, discount: float) -> None:
        super().__init__(inner, 2)
        self.scale, self.discount, self.inputs["reward"] = scale, discount, torch.zeros(2)

    def read_own(self, own: Tensor, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        target = next_target(own[:, :1], given["reward"].unsqueeze(-1), self.discount, self.scale)
        return {"target": target, "first_step": own[:, 1:] == 0}

    def next_own(self, acted: TensorDictBase) -> Tensor:
        return torch.cat([acted["target"], torch.ones_like(acted["target"])], 1)
