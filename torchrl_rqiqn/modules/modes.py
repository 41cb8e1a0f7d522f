"""Running a network in evaluation mode for one call."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import nn

_SAME_IN_BOTH_MODES = (nn.Sequential, nn.ModuleList, nn.Linear, nn.Conv2d, nn.ReLU, nn.LayerNorm)


def mode_dependent(network: nn.Module) -> tuple[nn.Module, ...]:
    """The modules that may read ``training``: all but those known not to, which saves time."""
    return tuple(
        module
        for module in network.modules()
        if module._forward_pre_hooks  # spectral_norm is one
        or not (
            type(module) in _SAME_IN_BOTH_MODES
            or type(module).__module__.startswith("torchrl_rqiqn.")
        )
    )


def is_exploration_layer(module: nn.Module) -> bool:
    """TorchRL's noisy layers and consistent dropout explore only in training mode."""
    return type(module).__module__ == "torchrl.modules.models.exploration"


@contextmanager
def evaluation_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Each of ``modules`` is in evaluation mode inside the context, and as it was afterwards."""
    paused = [module for module in modules if module.training]
    for module in paused:
        module.training = False
    try:
        yield
    finally:
        for module in paused:
            module.training = True
