import math

import pytest
import torch
from tensordict import TensorDict

from torchrl_rqiqn.envs.usv import Scenes, USVEnv
from torchrl_rqiqn.monitor import SonarGaps, Step, VortexStrength


def test_a_vortex_is_measured_in_passing_despite_another():
    vortices = [[20, 13, 2 * math.pi * 3], [25, -5, -30]]
    scene = {
        "start": [5, 8],
        "goal": [45, 10],
        "heading": 0,
        "speed": 0,
        "vortices": vortices,
        "obstacles": [],
    }
    actions = iter([7, 8, 7, 6] * 12)
    steps = USVEnv(scenes=Scenes.from_list([scene]), substeps=5).rollout(
        48, lambda td: td.set("action", torch.tensor([next(actions)]))
    )
    signal = VortexStrength(substeps=5)
    memory = torch.zeros(1, signal.memory_size)
    values = [
        signal(Step(s, s["next"], s["action"], None, None), memory).item() for s in steps.unbind(1)
    ]
    assert values[0] == 0
    assert values[-1] == pytest.approx(3, rel=0.1)


def test_only_a_hole_in_one_obstacle_is_a_gap():
    observation = torch.zeros(3, 26)
    observation[:, 4:10:2] = torch.tensor([[4, 0, 4.2], [4, 0, 9], [4, 4, 4]])
    after = TensorDict(observation=observation, batch_size=[3])
    assert SonarGaps()(Step(after, after, None, None, None), None).flatten().tolist() == [1, 0, 0]
