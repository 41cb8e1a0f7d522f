"""The exported boat, which carries its features' history as state."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from torchrl_rqiqn.deploy import Interface
from torchrl_rqiqn.envs.usv.settings import Physics
from torchrl_rqiqn.envs.usv.transforms import BoatFeatures, SonarRiskLevel


class BoatInterface(Interface):
    """``state`` is the features' own, and then the last action plus 1. Zeros begin an episode."""

    def __init__(self, features: BoatFeatures | None, physics: Physics) -> None:
        super().__init__()
        self.features, self.sonar = features, SonarRiskLevel(physics)
        self.inputs = {"observation": torch.ones(2, 4 + 2 * physics.beams)}
        if features is not None:
            self.state = {"state": torch.zeros(2, features.state_size + 1)}

    def read(self, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        observation = given["observation"]
        entries = {"observation": observation, "risk_level": self.sonar.level(observation)}
        if self.features is None:
            return entries
        earlier, marker = given["state"][:, :-1], given["state"][:, -1:]
        continued = self.features.extend(earlier, marker[:, 0].long() - 1, observation)
        history = torch.where(marker > 0, continued, self.features.begin(observation))
        return entries | {"features": history[:, : self.features.size], "history": history}

    def next_state(self, acted: TensorDictBase) -> dict[str, Tensor]:
        if self.features is None:
            return {}
        return {"next_state": torch.cat([acted["history"], acted["action"][:, None] + 1.0], 1)}
