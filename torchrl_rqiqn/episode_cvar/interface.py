"""An exported policy that carries its remaining target in its state."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from torchrl_rqiqn.deploy import Interface

from .targets import next_target


class TargetInterface(Interface):
    """``inner``, with the last step's ``reward`` ``[B]`` as an input, and two more in its state.

    They are the target and a flag, at the end of ``state``. Zeros begin an episode.
    """

    def __init__(self, inner: Interface, scale: float, discount: float) -> None:
        super().__init__()
        self.inner, self.scale, self.discount, self.actions = inner, scale, discount, inner.actions
        self.inputs = inner.inputs | {"reward": torch.zeros(2)}
        self.state = {"state": torch.cat([*inner.state.values(), torch.zeros(2, 2)], 1)}

    def read(self, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        state, reward = given["state"], given["reward"].unsqueeze(-1)
        return self.inner.read(given | {"state": state[:, :-2]}) | {
            "target": next_target(state[:, -2:-1], reward, self.discount, self.scale),
            "first_step": state[:, -1:] == 0,
        }

    def next_state(self, acted: TensorDictBase) -> dict[str, Tensor]:
        own = [acted["target"], torch.ones_like(acted["target"])]
        return {"next_state": torch.cat([*self.inner.next_state(acted).values(), *own], 1)}
