"""A boat (unmanned surface vehicle) among vortices and obstacles.

The task is that of Lin, McConnell and Englot, "Robust Unmanned Surface Vehicle Navigation with
Distributional Reinforcement Learning" (IROS 2023).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
