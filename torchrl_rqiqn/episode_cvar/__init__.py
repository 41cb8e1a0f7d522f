"""The parts that maximise the CVaR of a whole episode's return G (Bäuerle and Ott, 2011).

    CVaR(G) = max over b of  b + E[min(G - b, 0)] / level

For a fixed target b, minimising the shortfall is ordinary control, once the agent also sees how
much of the target remains. The first target is then searched for.
"""

from .actor import EpisodeCVaRActor, Shortfall, ShortfallNetwork, search_first_target
from .rule import ShortfallRule
from .transforms import RelabelTarget, RemainingTarget

__all__ = [
    "EpisodeCVaRActor",
    "RelabelTarget",
    "RemainingTarget",
    "Shortfall",
    "ShortfallNetwork",
    "ShortfallRule",
    "search_first_target",
]
