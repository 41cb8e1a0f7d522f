"""The chain's learned distribution beside the true one."""

import torch
from matplotlib.figure import Figure
from tensordict import TensorDict
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from torchrl_rqiqn.envs.chain import DEVIATION, MODE
from torchrl_rqiqn.modules import GridFractions, QuantileActor
from torchrl_rqiqn.tasks.gym.task import GymTask

TAU = GridFractions(1000).grid(torch.empty(0))


class ChainTask(GymTask):
    picture_name = "distribution"

    def true_quantiles(self) -> Tensor:
        """Of the return from state 0, at ``TAU``."""
        reward = torch.linspace(-8, 8, 32_001, dtype=torch.float64)
        below = torch.special.ndtr((reward - torch.tensor([[-MODE], [MODE]])) / DEVIATION).mean(0)
        discount = self.config.agent.gamma ** (self.observation_spec["observation"].n - 1)
        return discount * reward[torch.searchsorted(below, TAU.double())].float()

    @torch.no_grad()
    def learned_quantiles(self, actor: TensorDictModuleBase) -> Tensor:
        """Of the return from state 0, at ``TAU``, sorted. DQN's are all its one value."""
        start = TensorDict(observation=torch.zeros(1, dtype=torch.int64), batch_size=[1])
        if isinstance(actor, QuantileActor):
            return actor.quantiles(start, TAU).flatten().sort().values
        return actor(start)["action_value"].flatten().expand_as(TAU)

    def agent_metrics(self, actor: TensorDictModuleBase) -> dict[str, float]:
        learned, true = self.learned_quantiles(actor), self.true_quantiles()
        return {
            "deviation": float(learned.std()),
            "true_deviation": float(true.std()),
            "wasserstein": float((learned - true).abs().mean()),
        }

    def picture(self, actor: TensorDictModuleBase) -> Figure:
        figure = Figure(figsize=(5, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel="fraction", ylabel="return from state 0")
        axes.plot(TAU, self.true_quantiles(), color="black", label="true")
        axes.plot(TAU, self.learned_quantiles(actor), label="learned")
        axes.legend()
        return figure
