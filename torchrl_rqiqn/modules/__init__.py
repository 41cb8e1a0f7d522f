"""Networks, fraction samplers and policies."""

from .actor import CategoricalActor, QuantileActor, QuantileModule
from .compiled import CompiledPolicy
from .continuous import ContinuousActor, SquashedPolicy
from .critic import QuantileCritic
from .encoders import ImageEncoder, JoinedEncoder, ObservationEncoder, mlp
from .exploration import EpsilonGreedy, NoisyLinear
from .fractions import FractionSampler, GridFractions, StratifiedFractions, UniformFractions
from .heads import CategoricalHead, FixedQuantileHead, ImplicitQuantileHead, ValueHead, ValueNetwork
from .memory import Memory
from .prior import BehaviourPrior

__all__ = [
    "BehaviourPrior",
    "CategoricalActor",
    "CategoricalHead",
    "CompiledPolicy",
    "ContinuousActor",
    "EpsilonGreedy",
    "FixedQuantileHead",
    "FractionSampler",
    "GridFractions",
    "ImageEncoder",
    "ImplicitQuantileHead",
    "JoinedEncoder",
    "Memory",
    "NoisyLinear",
    "ObservationEncoder",
    "QuantileActor",
    "QuantileCritic",
    "QuantileModule",
    "SquashedPolicy",
    "StratifiedFractions",
    "UniformFractions",
    "ValueHead",
    "ValueNetwork",
    "mlp",
]
