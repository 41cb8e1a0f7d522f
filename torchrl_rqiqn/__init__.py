"""Distributional and risk-sensitive reinforcement learning for TorchRL."""

import lazy_loader

# The names are in __init__.pyi. They import on first use, so the command starts without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
