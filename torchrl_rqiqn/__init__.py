"""Distributional and risk-sensitive reinforcement learning for TorchRL."""

from ._lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "functional": ["AdaptiveCVaR", "CPW", "CVaR", "Mean", "RadiusSchedule", "Wang"],
        "modules": [
            "CategoricalActor",
            "CategoricalHead",
            "CompiledPolicy",
            "EpsilonGreedy",
            "FixedQuantileHead",
            "GridFractions",
            "ImplicitQuantileHead",
            "ObservationEncoder",
            "QuantileActor",
            "QuantileCritic",
            "StratifiedFractions",
            "UniformFractions",
            "ValueNetwork",
        ],
        "objectives": [
            "ActorAction",
            "CategoricalLoss",
            "ExpectedValueLoss",
            "Greedy",
            "Munchausen",
            "QuantileTDEstimator",
            "RQIQNLoss",
            "ScheduleHook",
        ],
        "data": ["FrameStorage", "NStep", "PrioritySampler"],
        "envs.gym_batch": ["GymBatch"],
        "tasks.episodes": ["play"],
        "monitor": ["ShiftMonitor", "ShiftResponse"],
        "training.api": [
            "evaluate",
            "load_policy",
            "load_run",
            "pretrained_boat",
            "resume",
            "train",
        ],
    },
)
