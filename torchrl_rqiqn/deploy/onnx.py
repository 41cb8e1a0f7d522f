"""Writes an actor with its interface, a monitor, or both, as one ONNX graph."""

import copy
import logging
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Categorical, OneHot
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from torchrl_rqiqn._files import write_atomically
from torchrl_rqiqn.data.episodes import name_of
from torchrl_rqiqn.envs.actions import ActionCodec
from torchrl_rqiqn.envs.gym_batch import GymBatch
from torchrl_rqiqn.functional import CVaR, Mean
from torchrl_rqiqn.functional.risk import WithCVaR
from torchrl_rqiqn.modules import CompiledPolicy, QuantileActor
from torchrl_rqiqn.monitor import ShiftMonitor

from .interfaces import GymInterface, Interface
from .monitor import DeployedMonitor, PolicyWatcher

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class _Precomputed:
    """A risk measure as the fractions that it makes of an actor's grid."""

    tau: Tensor
    in_keys = ()

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return self.tau


class DeployedPolicy(nn.Module):
    """A copy of an actor on plain tensors, in the order of ``inputs`` and ``outputs``.

    ``risk_level`` ``[B]`` is a CVaR level, applied on top of any other measure that the actor has.
    """

    def __init__(
        self,
        actor: TensorDictModuleBase,
        interface: Interface,
        watcher: PolicyWatcher | None = None,
    ) -> None:
        super().__init__()
        self.watcher = watcher
        self.actor, self.interface = copy.deepcopy(actor).cpu().eval(), interface
        self.inputs, self.level = dict(interface.inputs), 1.0
        if isinstance(self.actor, QuantileActor) and "target" not in self.actor.out_keys:
            risk = self.actor.risk
            if isinstance(risk, CVaR):
                self.level, risk = risk.level, Mean()
            elif risk != Mean() and not risk.in_keys:  # ONNX lacks what Wang's measure needs
                risk = _Precomputed(risk(self.actor.fractions.grid(torch.empty(0))))
            self.actor.risk = WithCVaR(risk)
            self.inputs["risk_level"] = torch.full((2,), self.level)
        self.inputs |= interface.state | (watcher.inputs if watcher else {})
        self.outputs = list(self._act(self.inputs))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._act(dict(zip(self.inputs, tensors, strict=True))).values())

    def _act(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        entries = self.interface.read(given)
        if "risk_level" in given:
            entries[WithCVaR.level_key] = given["risk_level"].unsqueeze(-1)
        acted = self.actor(TensorDict(entries, next(iter(given.values())).shape[:1]))
        key = getattr(self.actor, "action_key", "action")
        mask = acted.get(getattr(self.actor, "action_mask_key", "action_mask"), None)
        codec = getattr(self.actor, "codec", None)
        action = acted[key] if mask is None else _allowed(acted[key], mask.bool(), codec)
        recurrent = [out for out in self.actor.out_keys if out[0] == "next"]
        return {
            "action": self.interface.for_env(action),
            "quantiles": acted.get("quantiles", acted["action_value"].unsqueeze(1)),
            **self.interface.next_state(acted.set(key, action)),
            **{name_of(out): acted[out] for out in recurrent if out in acted},
            **({"used_target": acted["target"]} if "target" in given else {}),
            **(self.watcher(given, acted) if self.watcher else {}),
        }


def _allowed(action: Tensor, mask: Tensor, codec: ActionCodec | None) -> Tensor:
    """``action``, or else the first allowed one: among NaNs, ONNX's argmax may pick anything."""
    kind = OneHot if action.ndim == 2 else Categorical
    codec = codec or ActionCodec(kind(mask.shape[-1], dtype=action.dtype))
    chosen = codec.columns(codec.decode(action)).unsqueeze(-1) == torch.arange(codec.count)
    return codec.encode(codec.best(mask.float() * (1 + chosen.any(-2).float())))


def export(
    actor: TensorDictModuleBase,
    path: str | PathLike[str],
    env: EnvBase | TensorDictBase | Any,
    monitor: ShiftMonitor | None = None,
) -> DeployedPolicy:
    """Writes ``actor`` as an ONNX file for any batch size. It needs the ``export`` extra.

    A network whose code fixes the batch size, as TorchRL's recurrent ones do, gets a batch of 1.

    Args:
        env: the actor's environment, or a state from it: the file takes the entries that the actor
            reads. For a plain :class:`GymBatch`, or the task that :func:`load_run` gives, the file
            takes and gives exactly what the underlying environment does.
        monitor: one that was calibrated with this actor. Each call then also scores the transition
            that led to its observation.

    Returns:
        The exported module, whose ``inputs`` and ``outputs`` are the file's.
    """
    _check_extra()
    actor = actor.policy if isinstance(actor, CompiledPolicy) else actor
    watcher = None if monitor is None else PolicyWatcher(monitor)
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        policy = DeployedPolicy(actor, _interface(actor, env), watcher).eval()
        _write(
            policy, Path(path), {"risk_level": policy.level, **(watcher.names if watcher else {})}
        )
    return policy


def export_monitor(monitor: ShiftMonitor, path: str | PathLike[str]) -> DeployedMonitor:
    """Writes a monitor alone as an ONNX file that scores a transition of each of B streams.

    Returns:
        The exported module, whose ``inputs`` and ``outputs`` are the file's.
    """
    _check_extra()
    deployed = DeployedMonitor(monitor).eval()
    _write(deployed, Path(path), deployed.core.names)
    return deployed


def _check_extra() -> None:
    if find_spec("onnxscript") is None:
        raise ValueError("export needs its extra: pip install 'torchrl-rqiqn[export]'")


def _write(module: DeployedPolicy | DeployedMonitor, path: Path, metadata: dict[str, Any]) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    model = _model(module, any_batch=True)
    if any(one.type.tensor_type.shape.dim[0].dim_value for one in model.graph.input):
        warnings.warn("the network fixes its batch size, so the file takes 1", stacklevel=3)
        model = _model(module, any_batch=False)
    # The exporter notes each node's source file, and those are paths of this machine.
    for node in [*model.graph.node, *(one for part in model.functions for one in part.node)]:
        del node.metadata_props[:]
    for key, value in {"format_version": FORMAT_VERSION, **metadata}.items():
        model.metadata_props.add(key=key, value=str(value))
    with write_atomically(path) as file:
        file.write(model.SerializeToString())


def _model(policy: DeployedPolicy | DeployedMonitor, any_batch: bool) -> Any:
    batch = {0: torch.export.Dim("batch")}
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            policy,
            tuple(one if any_batch else one[:1] for one in policy.inputs.values()),
            input_names=list(policy.inputs),
            output_names=policy.outputs,
            dynamic_shapes=(tuple(batch for _ in policy.inputs),) if any_batch else None,
            verbose=False,
            # The optimiser drops an added 1e-9 as if it were 0, and guarded divisions become NaN.
            optimize=False,
        )
    assert program is not None
    if isinstance(policy, DeployedMonitor):  # its time is that of its count of nodes
        from onnxscript import optimizer

        optimizer.fold_constants(program.model)
        optimizer.remove_unused_nodes(program.model)
    return program.model_proto


def _interface(actor: TensorDictModuleBase, env: Any) -> Interface:
    if isinstance(env, GymBatch):
        return GymInterface(env)
    if not isinstance(env, EnvBase | TensorDictBase):
        return env.exported_interface()
    state = env.fake_tensordict() if isinstance(env, EnvBase) else env
    keys = [*actor.in_keys, getattr(actor, "action_mask_key", "action_mask")]
    return Interface(state.select(*keys, strict=False).reshape(-1)[[0, 0]].cpu())
