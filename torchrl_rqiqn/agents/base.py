"""What every agent family has, and what the quantile families share.

These modules load for ``--help``, so they reach torch only through ``rq`` or inside a method.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from omegaconf import MISSING

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import at_least, one_of, positive, within
from torchrl_rqiqn.configs.schema import check_risk

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase
    from torch import Tensor
    from torchrl.data import TensorSpec
    from torchrl.envs import Transform
    from torchrl.objectives import LossModule

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.deploy import Interface
    from torchrl_rqiqn.functional import RiskMeasure
    from torchrl_rqiqn.modules import FractionSampler
    from torchrl_rqiqn.tasks import Task

_VARIANTS = ("double", "dueling", "noisy", "recurrent")
_PRIOR_WEIGHT = 0.1
"""In network scales, at ``conservative=1``."""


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


@dataclass
class DistributionalAgent(Agent):
    """An agent that acts through a risk measure."""

    sampler: str = "stratified"  # or uniform
    shared_fractions: bool = True  # one draw for a whole batch
    acting_fractions: int = 8  # K, in training
    recurrent: bool = False  # remember the episode so far, in a GRU
    memory: int = 64  # its size
    sequence: int = 16  # the steps through which it is trained

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(("stratified", "uniform"), sampler=self.sampler)
        within(1, 1024, acting_fractions=self.acting_fractions)
        within(1, 1024, memory=self.memory, sequence=self.sequence)

    @staticmethod
    def switches() -> tuple[str, ...]:
        return ("recurrent",)

    def check(self, config: TrainConfig) -> None:
        super().check(config)
        if self.recurrent and config.replay.prioritized:
            raise ValueError("agent.recurrent draws whole sequences: set replay.prioritized=false")
        if config.replay.batch_size % self.sequence_length:
            raise ValueError(
                f"replay.batch_size must be a multiple of agent.sequence, {self.sequence}"
            )

    @property
    def memory_size(self) -> int:
        return self.memory * self.recurrent

    @property
    def sequence_length(self) -> int:
        return self.sequence if self.recurrent else 1

    def fraction_sampler(self, count: int) -> FractionSampler:
        kind = rq.StratifiedFractions if self.sampler == "stratified" else rq.UniformFractions
        return kind(count, shared=self.shared_fractions)

    @staticmethod
    def measure(chosen: Any) -> RiskMeasure:
        """That of an agent's or an evaluation's settings."""
        return _risk_measure(str(chosen.risk), chosen.risk_level)

    def acting(self, config: TrainConfig, evaluation: bool) -> tuple[RiskMeasure, FractionSampler]:
        """The risk measure and the K fractions, of training or of evaluation."""
        chosen = config.evaluation if evaluation and config.evaluation.risk else self
        count = config.evaluation.fractions if evaluation else self.acting_fractions
        return self.measure(chosen), self.fraction_sampler(count)

    def diagnostics(self, actor: Any, loss: LossModule, steps: Any) -> dict[str, float]:
        from torchrl_rqiqn.functional import quantile_spread

        tau = rq.GridFractions(32).grid(actor.like(steps))
        quantiles = actor.taken(actor.quantiles(steps, tau), steps["action"])
        spread, value = quantile_spread(quantiles).mean(), quantiles.mean()
        return {"spread": float(spread), "value": float(value)}


def _risk_measure(name: str, level: float | None) -> RiskMeasure:
    if name == "cvar":
        return rq.CVaR(0.5 if level is None else level)
    if name == "wang":
        return rq.Wang() if level is None else rq.Wang(level)
    if name == "cpw":  # a new level has been checked, and a stored run keeps whatever it has
        return rq.CPW() if level is None else rq.CPW(level, monotone=False)
    return rq.AdaptiveCVaR() if name == "adaptive" else rq.Mean()


@dataclass
class Radius:
    initial: float = 0.0
    unit: float | None = 1.0  # of return; null: 1% of the largest return of random episodes
    midpoint: float | None = None  # in frames; null: a fifth of the run
    sharpness: float | None = None  # per frame; null: 20 over the run's length
    measured: bool = False  # set it from transitions not yet learned from, with no schedule

    def __post_init__(self) -> None:
        at_least(0, **{"radius.initial": self.initial, "radius.midpoint": self.midpoint})
        positive(**{"radius.sharpness": self.sharpness, "radius.unit": self.unit})


@dataclass
class QuantileAgent(DistributionalAgent):
    """An agent that learns by quantile regression, with or without the correction."""

    kappa: float = 0.0  # the Huber threshold, in reward units; 0 is the check loss
    radius: Radius = field(default_factory=Radius)
    p: float = 2.0  # the Wasserstein order; inf is allowed
    bounded: bool = True
    narrow: bool = False
    value_scaled: bool = False
    conservative: float = 0.0  # how closely the policy keeps to the actions in its replay
    munchausen: bool = False
    munchausen_temperature: float = 0.03  # in reward units

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(0, kappa=self.kappa, conservative=self.conservative)
        if self.radius.measured and (self.narrow or self.value_scaled):
            raise ValueError("agent.radius.measured does not go with narrow or value_scaled")
        if self.conservative and self.munchausen:
            raise ValueError("agent.conservative does not go with agent.munchausen")
        positive(munchausen_temperature=self.munchausen_temperature)
        if not self.p > 1 or (self.bounded and self.p not in (2, math.inf)):
            raise ValueError(f"p must be 2 or inf, or above 1 with bounded=false, not {self.p}")

    @staticmethod
    def switches() -> tuple[str, ...]:
        own = "munchausen", "conservative", "radius.initial", "radius.measured"
        return *own, *DistributionalAgent.switches()

    def variant(self, config: TrainConfig) -> list[str]:
        return super().variant(config) + ["measured radius"] * self.radius.measured

    def completed(self, task: Task, actor: Any, evaluation: bool) -> TensorDictModuleBase:
        if self.conservative and not task.actions.continuous:
            scale = (task.config.network.scale or 1.0) / (1.0 if evaluation else self.learning_unit)
            plain: dict[str, Any] = {"dueling": False, "noisy": False, "scale": 1.0}
            network = self.network(task, rq.ValueHead, evaluation, **plain)
            actor.prior = rq.BehaviourPrior(network, _PRIOR_WEIGHT * self.conservative * scale)
        return super().completed(task, actor, evaluation)

    @property
    def networks(self) -> int:
        return super().networks + bool(self.conservative)

    def measurable(self, largest_return: float) -> dict[str, Any]:
        # A value-scaled radius is a share of the value, so it has no unit to measure.
        return {"radius.unit": 1.0 if self.value_scaled else largest_return / 100}

    def loss_options(self, config: TrainConfig, reuse_targets: bool) -> dict[str, Any]:
        """The arguments of :class:`RQIQNLoss` but the fractions."""
        rule = rq.Greedy(self.double, reuse_targets)
        if self.munchausen:
            rule = rq.Munchausen(self.double, reuse_targets, self.munchausen_temperature)
        own, usual = self.radius, rq.RadiusSchedule.over(config.total_frames)
        schedule = rq.RadiusSchedule(
            own.initial * (own.unit or 1) / (1 if self.value_scaled else self.learning_unit),
            usual.midpoint if own.midpoint is None else own.midpoint,
            own.sharpness or usual.sharpness,
        )
        radius = 0.0 if own.measured else schedule
        names = ("kappa", "p", "bounded", "narrow", "value_scaled")
        return {"radius": radius, "target_rule": rule} | {n: getattr(self, n) for n in names}

    def before_updates(self, config: TrainConfig, loss: LossModule, frames: int) -> None:
        loss.set_frames(frames)

    @property
    def measures(self) -> bool:
        return self.radius.measured or bool(self.conservative)

    def measure_on(self, loss: LossModule, unseen: Any) -> dict[str, float]:
        if getattr(getattr(loss, "value_network", None), "prior", None) is not None:
            loss.temper_prior(unseen)
        return {"below_0.05": rq.MeasuredRadius(loss).step(unseen)} if self.radius.measured else {}

    def settled(self, loss: LossModule) -> dict[str, Tensor]:
        return {"radius": loss.radius} if self.radius.measured else {}

    def diagnostics(self, actor: Any, loss: LossModule, steps: Any) -> dict[str, float]:
        return super().diagnostics(actor, loss, steps) | {"radius": float(loss.radius)}
