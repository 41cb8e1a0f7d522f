"""What every agent family has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from omegaconf import MISSING

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import positive, within
from torchrl_rqiqn.configs.schema import check_risk

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase
    from torch import Tensor
    from torchrl.data import TensorSpec
    from torchrl.envs import Transform
    from torchrl.objectives import LossModule

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.deploy import Interface
    from torchrl_rqiqn.tasks import Task

_VARIANTS = ("double", "dueling", "noisy", "recurrent")


@dataclass
class Agent:
    """A family's settings, which build its actor, explorer and loss."""

    name: str = MISSING
    head: str = MISSING  # the family: a module of agents/
    gamma: float = 0.99
    n_step: int = 1
    cut_at_exploration: bool = False  # end an n-step return before a random action
    double: bool = False
    dueling: bool = False
    noisy: bool = False
    risk: str = "mean"  # for acting and for the next action, in training
    risk_level: float | None = None  # null: 0.5 for cvar, -0.75 for wang, 0.71 for cpw
    reward_unit: float | None = 1.0  # rewards are learned in this unit; null: their mean size

    def __post_init__(self) -> None:
        within(0, 1, gamma=self.gamma)
        within(1, 100, n_step=self.n_step)
        positive(reward_unit=self.reward_unit)
        self.check_risk(self.risk, self.risk_level)

    @staticmethod
    def switches() -> tuple[str, ...]:
        """The keys that another family must refuse, not ignore, when they are on."""
        return ()

    def check_risk(self, risk: str | None, level: float | None) -> None:
        check_risk(risk, level)

    def check(self, config: TrainConfig) -> None:
        """Refuses the run's other settings where this agent cannot follow them."""
        self.check_risk(config.evaluation.risk, config.evaluation.risk_level)

    @property
    def risk_is_learned(self) -> bool:
        """Whether the policy keeps the risk measure that it was trained with."""
        return False

    def variant(self, config: TrainConfig) -> list[str]:
        """What a recipe has added to the agent's plain form."""
        flags = [name for name in _VARIANTS if getattr(self, name, False)]
        steps = [f"{self.n_step}-step"] * (self.n_step > 1)
        return flags + steps + ["prioritised"] * config.replay.prioritized

    def measurable(self, largest_return: float) -> dict[str, Any]:
        """Values for the family's keys that are null, from the returns of random play."""
        return {}

    @property
    def learning_unit(self) -> float:
        """Rewards, and the training actor's values, are divided by it."""
        return self.reward_unit or 1.0

    def actor(self, task: Task, evaluation: bool = False) -> TensorDictModuleBase:
        """A new actor for training; or for evaluation, with its values in the task's own unit."""
        raise NotImplementedError

    def loss(self, config: TrainConfig, actor: TensorDictModuleBase) -> LossModule:
        raise NotImplementedError

    def parameters(self, actor: TensorDictModuleBase, loss: LossModule) -> list[Tensor]:
        """What the optimiser trains."""
        return [one for one in actor.parameters() if one.requires_grad]

    def explorer(self, config: TrainConfig, spec: TensorSpec) -> rq.EpsilonGreedy:
        own = config.exploration
        frames = own.share * config.total_frames if own.frames is None else own.frames
        return rq.EpsilonGreedy(spec, frames, own.start, own.end, longest_hold=own.longest_hold)

    def before_updates(self, config: TrainConfig, loss: LossModule, frames: int) -> None:
        """Advances the loss's schedules."""

    def after_updates(self, config: TrainConfig, loss: LossModule) -> None:
        """Work between rounds of updates, which is never compiled."""

    def measure_on(self, loss: LossModule, unseen: Any) -> dict[str, float]:
        """Learns from steps ``[B]`` or ``[1, T]`` that no update has seen; returns figures."""
        return {}

    @property
    def measures(self) -> bool:
        """Whether :meth:`measure_on` does anything."""
        return False

    def settled(self, loss: LossModule) -> dict[str, Tensor]:
        """Scalars that the loss has learned, with which a finished run trains on."""
        return {}

    def diagnostics(self, actor: Any, loss: LossModule, steps: Any) -> dict[str, float]:
        """Figures to log, in the unit of learning, from the latest ``steps`` ``[B]``."""
        return {}

    @property
    def networks(self) -> int:
        """How many networks of about the configured size it has."""
        return 1 + bool(self.memory_size)

    def outputs_per_action(self) -> int:
        return 1

    def acting_floats(self, width: int, actions: int, fractions: int | None = None) -> int:
        """The size of the largest tensor for one state, in acting."""
        return max(width, actions * self.outputs_per_action())

    def learning_floats(self, width: int, actions: int) -> int:
        return self.acting_floats(width, actions)

    def network(
        self,
        task: Task,
        head: Any,
        evaluation: bool,
        count: int | None = None,
        joined: dict[str, TensorSpec] | None = None,
        **options: Any,
    ) -> rq.ValueNetwork:
        """The task's encoder under a new ``head``, which is a class.

        Args:
            count: the head's outputs, if not one for each action.
            joined: entries that the network reads beside the observations.
        """
        from torchrl_rqiqn.modules.encoders import initialise

        settings, joined = task.config.network, self._memory_spec() | (joined or {})
        encoder, features = task.encoder(list(joined.values()))
        scale = (settings.scale or 1.0) / (1.0 if evaluation else self.learning_unit)
        options = {"dueling": self.dueling, "noisy": self.noisy, "scale": scale, **options}
        top = head(features, count or task.actions.count, settings.head, **options)
        network = rq.ValueNetwork(encoder, top, [*task.observation_keys, *joined])
        initialise(top if task.has_own_encoder else network, settings.init)
        return network

    # Memory

    @property
    def memory_size(self) -> int:
        return 0

    @property
    def sequence_length(self) -> int:
        """How many consecutive steps the replay keeps, and gives, together."""
        return 1

    def _memory_spec(self) -> dict[str, TensorSpec]:
        from torchrl.data import Bounded

        return {"memory": Bounded(-1, 1, (self.memory_size,))} if self.memory_size else {}

    def completed(self, task: Task, actor: Any, evaluation: bool) -> TensorDictModuleBase:
        """The objective's actor, with the parts that any actor can have."""
        from torchrl_rqiqn.modules import Memory

        if self.memory_size:
            actor.add_memory(Memory(*task.encoder(), self.memory_size, task.observation_keys))
        return actor

    def transforms(self) -> list[Transform]:
        """For every environment, after the task's own."""
        from torchrl.envs import TensorDictPrimer

        specs = self._memory_spec()
        return [TensorDictPrimer(specs, default_value=0.0, expand_specs=True)] if specs else []

    def recalled(self, actor: Any, batch: Any) -> Any:
        """A sampled batch as the loss should see it."""
        return actor.memory.recalled(batch, self.sequence_length) if self.memory_size else batch

    def interface(self, task: Task) -> Interface:
        from torchrl_rqiqn.deploy.interfaces import MemoryInterface

        own = task.interface()
        return MemoryInterface(own, self.memory_size) if self.memory_size else own
