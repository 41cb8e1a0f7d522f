"""Which device a name means, and which one a module is on."""

import copy

import torch
from torch import nn


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"device must be cpu, cuda, cuda:N or auto, not {name!r}") from None
    gpus = torch.cuda.device_count()
    if device.type != "cpu" and not (device.type == "cuda" and (device.index or 0) < gpus):
        raise ValueError(f"device={name} is not available here; use device=cpu")
    return device


def device_of(module: nn.Module) -> torch.device | None:
    """That of its weights, if it has any."""
    return next((weight.device for weight in module.parameters()), None)


def copy_on[Module: nn.Module](device: torch.device, module: Module) -> Module:
    """``module`` itself, if it is there already."""
    return module if device_of(module) in (None, device) else copy.deepcopy(module).to(device)
