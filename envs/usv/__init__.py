"""A boat (unmanned surface vehicle) among vortices and obstacles.

The task is that of Lin, McConnell and Englot, "Robust Unmanned Surface Vehicle Navigation with
Distributional Reinforcement Learning" (IROS 2023).
"""

from torchrl_rqiqn._lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "env": ["USVEnv"],
        "rendering": ["draw_scene", "plot_paths"],
        "benchmark": ["benchmark_scenes"],
        "sampling": ["random_scenes"],
        "scenes": ["Scenes"],
        "settings": ["Physics", "SceneRules", "Stage"],
        "transforms": ["BoatFeatures", "BoatSensorNoise", "MirrorBoat", "SonarRiskLevel"],
    },
)
