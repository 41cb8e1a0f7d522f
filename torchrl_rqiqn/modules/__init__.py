"""Networks, fraction samplers and policies."""

from .actor import CategoricalActor, QuantileActor, QuantileCritic, QuantileModule
from .compiled import CompiledPolicy
from .encoders import ImageEncoder, ObservationEncoder, mlp
from .exploration import EpsilonGreedy, NoisyLinear
from .fractions import FractionSampler, GridFractions, StratifiedFractions, UniformFractions
from .heads import CategoricalHead, FixedQuantileHead, ImplicitQuantileHead, ValueHead, ValueNetwork

__all__ = [
    "CategoricalActor",
    "CategoricalHead",
    "CompiledPolicy",
    "EpsilonGreedy",
    "FixedQuantileHead",
    "FractionSampler",
    "GridFractions",
    "ImageEncoder",
    "ImplicitQuantileHead",
    "NoisyLinear",
    "ObservationEncoder",
    "QuantileActor",
    "QuantileCritic",
    "QuantileModule",
    "StratifiedFractions",
    "UniformFractions",
    "ValueHead",
    "ValueNetwork",
    "mlp",
]
