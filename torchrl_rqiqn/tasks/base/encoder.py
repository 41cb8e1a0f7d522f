"""Builds a task's encoder, from the user's module or the family's default."""

import copy
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torchrl.data import TensorSpec

from torchrl_rqiqn._imports import allow_imports_from, call, takes, target_class
from torchrl_rqiqn._seeding import own_randomness
from torchrl_rqiqn.modules.encoders import JoinedEncoder, WithLayers

if TYPE_CHECKING:
    from .task import Task


def make_encoder(task: Task, joined: Sequence[TensorSpec]) -> tuple[nn.Module, int]:
    """The layers of ``network.encoder`` come after the ``joined`` vectors, if there are any."""
    network = task.config.network
    if not joined:
        return _of_observations(task, network.widths)
    encoder = JoinedEncoder(*_of_observations(task, []), joined, network.widths, network.layer_norm)
    return encoder, encoder.features


def estimate_network_size(task: Task) -> tuple[int, int]:
    network, agent = task.config.network, task.config.agent
    actions = task.actions.count  # first, since the specs cannot be made on the meta device
    with own_randomness(0), torch.device("cpu" if task.has_own_encoder else "meta"):
        encoder, features = task.encoder()
    widths = [features, *network.head, actions * agent.outputs_per_action()]
    weights = sum(part.numel() for part in encoder.parameters())
    weights += sum(a * b for a, b in itertools.pairwise(widths))
    return agent.networks * weights, max(widths[:-1])


def _of_observations(task: Task, widths: list[int]) -> tuple[nn.Module, int]:
    layer_norm = task.config.network.layer_norm
    if not task.has_own_encoder:
        return task.default_encoder(widths, layer_norm)
    module, example = _users_module(task), task.observation_spec.zero([2])
    entries = [example[key] for key in task.observation_keys]
    encoder = WithLayers(module, entries, widths, layer_norm)
    return encoder, encoder.features


def _users_module(task: Task) -> nn.Module:
    make, arguments = task.encoder_factory, dict[str, Any]()
    if make is None:
        allow_imports_from(task.import_path)
        settings = task.config.network.module or {}
        make, arguments = target_class(settings, nn.Module, "network.encoder")
    if isinstance(make, nn.Module):
        return copy.deepcopy(make)
    spec = {"spec": task.observation_spec} if takes(make, "spec") else {}
    return call(make, "network.encoder", **spec, **arguments)
