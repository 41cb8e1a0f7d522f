"""A policy as one ONNX graph, preprocessing included."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_rqiqn._files import write_atomically
from torchrl_rqiqn.envs.usv.transforms import SonarRiskLevel
from torchrl_rqiqn.functional import CPW, AdaptiveCVaR, CVaR, Wang, categorical_quantiles, cvar
from torchrl_rqiqn.modules import CategoricalActor, QuantileActor
from torchrl_rqiqn.modules.actions import mask_values
from torchrl_rqiqn.tasks import Task

from .agents import network_of

FORMAT_VERSION = 1


class DeployedPolicy(nn.Module):
    """An actor on plain tensors, in the order of ``inputs`` and ``outputs``.

    ``risk_level`` ``[B]`` is a CVaR level, applied on top of any other measure that the actor has.
    ``state`` carries the boat's history and last action; zeros begin an episode.
    """

    def __init__(self, task: Task, actor: TensorDictModuleBase) -> None:
        super().__init__()
        self.network = network_of(actor)
        self.history = task.features()
        keys = ["observation"] if self.history is not None else list(task.observation_keys)
        keys += ["action_mask"] * ("action_mask" in task.specimen.observation_spec)
        first = task.specimen.reset().expand(2)
        self.inputs = {_name(key): first[key].clone() for key in keys}
        self.observation_names = [name for name in self.inputs if name != "action_mask"]
        self.outputs = ["action", "quantiles"]
        self.support = actor.support if isinstance(actor, CategoricalActor) else None
        self.tau: Tensor | None = None
        self.level, self.sonar_level = 1.0, None
        if isinstance(actor, QuantileActor):
            risk, grid = actor.risk, actor.fractions.grid(torch.empty(0))
            self.tau = risk(grid) if isinstance(risk, Wang | CPW) else grid
            self.is_mean = not isinstance(risk, Wang | CPW | AdaptiveCVaR)
            self.level = risk.level if isinstance(risk, CVaR) else 1.0
            if isinstance(risk, AdaptiveCVaR):
                self.sonar_level = SonarRiskLevel(task.env_config.physics)
            self.inputs["risk_level"] = torch.full((2,), self.level)
        if self.history is not None:
            self.inputs["state"] = torch.zeros(2, self.history.state_size + 1)
            self.outputs.append("next_state")

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        entries = [given[name] for name in self.observation_names]
        if self.history is not None:
            # The last number is the last action plus one, so that 0 can mean "none yet".
            earlier, marker = given["state"][:, :-1], given["state"][:, -1:]
            continued = self.history.extend(earlier, marker[:, 0].long() - 1, entries[0])
            memory = torch.where(marker > 0, continued, self.history.begin(entries[0]))
            entries = [memory[:, : self.history.size]]
        quantiles, values = self._evaluate(self.network.encoder(*entries), given)
        action = mask_values(values, given.get("action_mask")).argmax(-1)
        if self.history is None:
            return action, quantiles
        return action, quantiles, torch.cat([memory, (action[:, None] + 1).to(memory.dtype)], 1)

    def _evaluate(self, features: Tensor, given: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        head = self.network.head
        if self.tau is None:
            return head(features).unsqueeze(1), head(features)
        level = given["risk_level"][:, None]
        if self.sonar_level is not None:
            level = level * self.sonar_level.level(given["observation"])
        tau = cvar(self.tau, level)
        if self.support is None:
            quantiles = head(features, tau)
            return quantiles, quantiles.mean(1)
        probabilities = head(features).softmax(-1)
        quantiles = categorical_quantiles(probabilities, self.support, tau)
        exact = (probabilities * self.support).sum(-1)
        return quantiles, torch.where((level >= 1) & self.is_mean, exact, quantiles.mean(1))


def export_onnx(task: Task, actor: TensorDictModuleBase, path: Path) -> DeployedPolicy:
    """Writes the policy for any batch size. The run's own CVaR level is in the file's metadata."""
    if find_spec("onnxscript") is None:
        raise ValueError("export needs its extra: pip install 'torchrl-rqiqn[export]'")
    policy = DeployedPolicy(task, actor).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = {0: torch.export.Dim("batch")}
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            policy,
            tuple(policy.inputs.values()),
            input_names=list(policy.inputs),
            output_names=policy.outputs,
            dynamic_shapes=(tuple(batch for _ in policy.inputs),),
            verbose=False,
            # The optimiser takes adding 1e-9 for adding nothing, and guarded divisions become NaN.
            optimize=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes each node's source file, and those are paths of this machine.
    for node in [*model.graph.node, *(one for part in model.functions for one in part.node)]:
        del node.metadata_props[:]
    for key, value in (("format_version", FORMAT_VERSION), ("risk_level", policy.level)):
        model.metadata_props.add(key=key, value=str(value))
    with write_atomically(path) as file:
        file.write(model.SerializeToString())
    return policy


def _name(key: NestedKey) -> str:
    return key if isinstance(key, str) else ".".join(key)
