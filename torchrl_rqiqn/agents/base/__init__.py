"""The bases of the agent families.

These modules load for ``--help``, so they reach torch only through ``rq`` or inside a method.
"""

from .agent import Agent
from .distributional import DistributionalAgent
from .quantile import QuantileAgent

__all__ = ["Agent", "DistributionalAgent", "QuantileAgent"]
