"""The parts that maximise the CVaR of a whole episode's return G (Bäuerle and Ott, 2011).

    CVaR(G) = max over b of  b + E[min(G - b, 0)] / level

For a fixed target b, minimising the shortfall is ordinary control, once the agent also sees how
much of the target remains. The first target is then searched for.
"""

from .actor import EpisodeCVaRActor, Shortfall, search_first_target
from .continuous import ContinuousCVaRActor, ShortfallCritic
from .networks import ShortfallNetwork, TargetReader
from .rule import ShortfallRule
from .transforms import RelabelTarget, RemainingTarget

__all__ = [
    "ContinuousCVaRActor",
    "EpisodeCVaRActor",
    "RelabelTarget",
    "RemainingTarget",
    "Shortfall",
    "ShortfallCritic",
    "ShortfallNetwork",
    "ShortfallRule",
    "TargetReader",
    "search_first_target",
]
