"""TorchRL losses, the quantile value estimator, and the rules that make its targets."""

from .baselines import CategoricalLoss, ExpectedValueLoss
from .estimator import QuantileTDEstimator
from .hooks import ScheduleHook
from .radius import MeasuredRadius
from .rqiqn import RQIQNLoss
from .rules import ActorAction, Greedy, Munchausen, TargetRule
from .sac import QuantileSACLoss
from .traces import QuantileGAE, QuantileLambdaEstimator

__all__ = [
    "ActorAction",
    "CategoricalLoss",
    "ExpectedValueLoss",
    "Greedy",
    "MeasuredRadius",
    "Munchausen",
    "QuantileGAE",
    "QuantileLambdaEstimator",
    "QuantileSACLoss",
    "QuantileTDEstimator",
    "RQIQNLoss",
    "ScheduleHook",
    "TargetRule",
]
