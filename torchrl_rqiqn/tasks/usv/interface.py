"""The exported boat, which carries its features' history as state."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from torchrl_rqiqn.deploy import Interface
from torchrl_rqiqn.envs.usv.settings import Physics
from torchrl_rqiqn.envs.usv.transforms import BoatFeatures, SonarRiskLevel


class BoatInterface(Interface):
    """``state`` is the features' own, and then the last action. Zeros begin an episode.

    So an index is stored plus 1, and thrust and rudder have a 1 after them.
    """

    def __init__(self, features: BoatFeatures | None, physics: Physics, continuous: bool) -> None:
        super().__init__()
        self.features, self.sonar = features, SonarRiskLevel(physics)
        self.continuous = continuous
        self.inputs = {"observation": torch.ones(2, 4 + 2 * physics.beams)}
        if features is not None:
            self.state = {"state": torch.zeros(2, features.state_size + (3 if continuous else 1))}

    def read(self, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        observation = given["observation"]
        entries = {"observation": observation, "risk_level": self.sonar.level(observation)}
        if self.features is None:
            return entries
        state, size = given["state"], self.features.state_size
        marker = state[:, -1:]
        action = state[:, size:-1] if self.continuous else marker[:, 0].long() - 1
        continued = self.features.extend(state[:, :size], action, observation)
        history = torch.where(marker > 0, continued, self.features.begin(observation))
        return entries | {"features": history[:, : self.features.size], "history": history}

    def next_state(self, acted: TensorDictBase) -> dict[str, Tensor]:
        if self.features is None:
            return {}
        action = acted["action"]
        last = (
            [action, torch.ones_like(action[:, :1])] if self.continuous else [action[:, None] + 1.0]
        )
        return {"next_state": torch.cat([acted["history"], *last], 1)}
