"""The task families. Each is a module here with a ``Settings`` class, chosen by ``env.family``."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
