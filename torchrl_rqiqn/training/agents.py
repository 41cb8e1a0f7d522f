"""Builds the actor and the loss that a config describes."""

import math
from typing import Any

import torch
from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.modules import QValueActor
from torchrl.objectives import LossModule

from torchrl_rqiqn.configs.schema import AgentConfig, TrainConfig
from torchrl_rqiqn.functional import (
    CPW,
    AdaptiveCVaR,
    CVaR,
    Mean,
    RadiusSchedule,
    RiskMeasure,
    Wang,
)
from torchrl_rqiqn.modules import (
    CategoricalActor,
    CategoricalHead,
    EpsilonGreedy,
    FixedQuantileHead,
    FractionSampler,
    GridFractions,
    ImplicitQuantileHead,
    QuantileActor,
    StratifiedFractions,
    UniformFractions,
    ValueHead,
    ValueNetwork,
)
from torchrl_rqiqn.objectives import (
    CategoricalLoss,
    ExpectedValueLoss,
    Greedy,
    Munchausen,
    RQIQNLoss,
)
from torchrl_rqiqn.tasks import Task

CAUTIOUS_LEVEL = 0.5


def risk_measure(name: str, level: float | None) -> RiskMeasure:
    levels = () if level is None else (level,)
    if name == "cvar":
        return CVaR(CAUTIOUS_LEVEL if level is None else level)
    return {"mean": Mean, "adaptive": AdaptiveCVaR, "wang": Wang, "cpw": CPW}[name](*levels)


def build_actor(config: TrainConfig, task: Task, evaluation: bool = False) -> TensorDictModuleBase:
    """A new actor, with the risk measure and fractions of training or of evaluation."""
    agent, spec = config.agent, task.specimen.action_spec_unbatched
    encoder, features = task.encoder()
    network = ValueNetwork(encoder, _head(config, features, spec.n), task.observation_keys)
    _initialise(network, config.network.init)
    if agent.head == "expected":
        masked = "action_mask" in task.specimen.observation_spec
        return QValueActor(network, spec=spec, action_mask_key="action_mask" if masked else None)
    chosen = config.evaluation if evaluation and config.evaluation.risk else agent
    risk = risk_measure(str(chosen.risk), chosen.risk_level)
    count = config.evaluation.fractions if evaluation else agent.acting_fractions
    if agent.head == "categorical":
        low, high = agent.support or []
        support = torch.linspace(low, high, agent.atoms)
        return CategoricalActor(network, spec, support, risk, _sampler(agent, count))
    return QuantileActor(network, spec, risk, _sampler(agent, count))


def network_of(actor: TensorDictModuleBase) -> ValueNetwork:
    """The network inside an actor that :func:`build_actor` made."""
    return next(part for part in actor.modules() if isinstance(part, ValueNetwork))


def build_explorer(config: TrainConfig, task: Task) -> EpsilonGreedy:
    settings, spec = config.exploration, task.specimen.action_spec_unbatched
    frames = settings.share * config.total_frames if settings.frames is None else settings.frames
    ends = settings.start, settings.end
    return EpsilonGreedy(spec, frames, *ends, longest_hold=settings.longest_hold)


def build_loss(config: TrainConfig, actor: TensorDictModuleBase) -> LossModule:
    agent = config.agent
    if agent.head == "categorical":
        return CategoricalLoss(actor, gamma=agent.gamma, double_dqn=agent.double)
    if agent.head == "expected":
        distance = "smooth_l1" if agent.kappa else "l2"
        loss = ExpectedValueLoss(
            actor, loss_function=distance, double_dqn=agent.double, action_space="categorical"
        )
    else:
        rule = Greedy(agent.double, agent.reuse_targets or agent.head == "fixed")
        if agent.munchausen:
            rule = Munchausen(rule.double, rule.reuse_targets, agent.munchausen_temperature)
        loss = RQIQNLoss(
            actor,
            radius=_radius(config),
            kappa=agent.kappa,
            p=agent.p,
            bounded=agent.bounded,
            narrow=agent.narrow,
            value_scaled=agent.value_scaled,
            fractions=_sampler(agent, agent.fractions),
            target_fractions=_sampler(agent, agent.target_fractions),
            target_rule=rule,
        )
    loss.make_value_estimator(gamma=agent.gamma)
    return loss


def _radius(config: TrainConfig) -> RadiusSchedule:
    radius, usual = config.agent.radius, RadiusSchedule.over(config.total_frames)
    midpoint = usual.midpoint if radius.midpoint is None else radius.midpoint
    initial = radius.initial * (radius.unit or 1)
    return RadiusSchedule(initial, midpoint, radius.sharpness or usual.sharpness)


def _sampler(agent: AgentConfig, count: int) -> FractionSampler:
    if agent.head == "fixed":
        return GridFractions(agent.quantiles)
    kind = StratifiedFractions if agent.sampler == "stratified" else UniformFractions
    return kind(count, shared=agent.shared_fractions)


def _head(config: TrainConfig, features: int, actions: int) -> ValueHead:
    agent, network = config.agent, config.network
    sizes = (features, actions, network.head)
    options: dict[str, Any] = {"dueling": agent.dueling, "noisy": agent.noisy}
    if agent.head == "categorical":
        return CategoricalHead(*sizes, atoms=agent.atoms, **options)
    options["scale"] = network.scale
    if agent.head == "expected":
        return ValueHead(*sizes, **options)
    if agent.head == "fixed":
        return FixedQuantileHead(*sizes, quantiles=agent.quantiles, **options)
    return ImplicitQuantileHead(
        *sizes, cosines=network.cosines, first_cosine=network.first_cosine, **options
    )


def _initialise(network: nn.Module, scheme: str) -> None:
    for layer in network.modules():
        if scheme == "torch" or not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        if scheme == "xavier":
            nn.init.xavier_uniform_(layer.weight)
        else:
            bound = 3**0.25 / math.sqrt(layer.weight[0].numel())
            nn.init.uniform_(layer.weight, -bound, bound)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
