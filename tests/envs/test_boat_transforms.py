import math

import pytest
import torch
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import Compose, check_env_specs

from tests.helpers import OPEN_WATER
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.envs.noise import ActuatorNoise
from torchrl_rqiqn.envs.usv import (
    BoatFeatures,
    BoatSensorNoise,
    MirrorBoat,
    Physics,
    Scenes,
    SonarRiskLevel,
    USVEnv,
    random_scenes,
)
from torchrl_rqiqn.envs.usv.flow import current
from torchrl_rqiqn.envs.usv.navigation import SECTORS, locate_vortex
from torchrl_rqiqn.tasks import Split, make_task

WALL = {**OPEN_WATER, "obstacles": [[15, 10, 1]]}


def drive(scenes, actions, transform):
    env, remaining = (
        USVEnv(scenes=scenes, dtype=torch.float64).append_transform(transform),
        iter(actions),
    )
    return env.rollout(
        len(actions), lambda td: td.set("action", next(remaining)), break_when_any_done=False
    )


def test_a_boat_that_a_partial_step_leaves_out_keeps_its_features():
    whole, partial = (
        USVEnv(3, seed=0).append_transform(BoatFeatures(2, navigate_at=10, course=True))
        for _ in range(2)
    )
    action, moving = torch.tensor([8, 0, 6]), torch.tensor([True, False, True])
    start = partial.reset().set("action", action)
    after = partial.step(start.clone().set("_step", moving))["next"]
    expected = whole.step(whole.reset().set("action", action))["next"]
    for key in ("features", "boat_memory"):
        assert not torch.equal(expected[key][1], start[key][1])
        torch.testing.assert_close(after[key], expected[key].where(moving[:, None], start[key]))


def test_specs():
    parts = (
        ActuatorNoise(0.1, 9),
        BoatSensorNoise(0.1, 0.1),
        BoatFeatures(2, navigate_at=10, course=True, forecast=True),
        SonarRiskLevel(),
    )
    check_env_specs(USVEnv(3).append_transform(Compose(*parts)))


def test_history_shifts_and_restarts_with_the_episode():
    steps = (
        USVEnv(4, max_steps=3)
        .append_transform(BoatFeatures(3))
        .rollout(5, break_when_any_done=False)
    )
    now, after = steps["features"].view(4, 5, 3, 29), steps["next", "features"].view(4, 5, 3, 29)
    assert torch.equal(after[:, :, :2], now[:, :, 1:])
    assert torch.equal(now[:, 3, 0], now[:, 3, 2])


def test_a_mirrored_sample_is_what_the_mirrored_scene_gives():
    scenes, flip = random_scenes(6, seed=2), torch.tensor([1.0, -1.0])
    mirrored = Scenes(
        scenes.start * flip,
        scenes.goal * flip,
        -scenes.heading,
        scenes.speed,
        scenes.vortices * torch.tensor([1, -1, -1]),
        scenes.obstacles * torch.tensor([1, -1, 1]),
    )
    actions = torch.randint(6, 9, (12, 6))
    seen = drive(
        scenes, actions, BoatFeatures(2, navigate_at=10, course=True, forecast=True)
    ).reshape(-1)
    true = drive(
        mirrored, 14 - actions, BoatFeatures(2, navigate_at=10, course=True, forecast=True)
    ).reshape(-1)
    sample = MirrorBoat(BoatFeatures(2, navigate_at=10, course=True, forecast=True))(seen.clone())
    for key in ("features", "action", ("next", "features")):
        torch.testing.assert_close(sample[key][::2], true[key][::2], atol=1e-5, rtol=0)
        assert torch.equal(sample[key][1::2], seen[key][1::2])


def test_three_currents_locate_a_vortex_in_a_stream():
    points = torch.tensor([[0, 1 + 0.2j, 2 - 0.3j]], dtype=torch.complex128)
    flow = (3 / 1j / (points - (4 + 2j))).conj() + (0.5 - 0.2j)
    centre, strength, _ = locate_vortex((points.real, points.imag), (flow.real, flow.imag))
    assert [part.item() for part in (*centre, *strength)] == pytest.approx([4, 2, 0, -3], abs=1e-5)


def test_an_obstacle_is_remembered_astern():
    steps = drive(Scenes.from_list([WALL]), torch.full((6, 1), 5), BoatFeatures(1, navigate_at=10))
    last = steps[0, -1]["next"]
    assert last["pose"][2].item() == pytest.approx(math.pi)
    assert not last["observation"][4:].any()
    assert last["features"][-SECTORS // 2].item() == pytest.approx(1 - 4 / 10, abs=1e-6)


def test_the_course_gives_the_distances_across_and_along_the_line():
    scenes = Scenes.from_list([{**OPEN_WATER, "heading": 1, "vortices": [[20, 20, 15]]}])
    steps = drive(scenes, torch.randint(6, 9, (9, 1)), BoatFeatures(1, navigate_at=10, course=True))
    x, y, heading, _ = steps["next", "pose"][0].T
    line = torch.stack([heading.cos(), -heading.sin()], 1)
    distances = torch.stack([4 * (10 - y) / 50, 2 * (x - 10) / 50], 1)
    expected = torch.cat([line * 30 / 50, line, distances], 1)
    torch.testing.assert_close(steps["next", "features"][0, :, 29:35], expected)


def test_the_forecast_gives_the_current_where_the_boat_has_not_been():
    vortices = [[22, 15, 25], [24, 6, -20], [5, 30, 18]]
    actions = torch.tensor([7, 8, 6, 7, 6, 8, 7, 7, 7])[:, None]
    features = BoatFeatures(1, navigate_at=10, forecast=True)
    steps = drive(Scenes.from_list([{**OPEN_WATER, "vortices": vortices}]), actions, features)
    x, y, heading, _ = steps["next", "pose"][0, -1]
    ahead = x + 6 * heading.cos(), y + 6 * heading.sin()
    east, north = current(*ahead, torch.tensor(vortices).T[..., None], Physics())
    true = torch.complex(east, north) * torch.polar(torch.ones(()).double(), -heading)
    u, v, doubt = steps["next", "features"][0, -1, -30:].view(3, 10)[:, 7]
    assert true.abs() > 0.3
    assert (2 * torch.complex(u.sinh(), v.sinh())).item() == pytest.approx(true.item(), abs=0.02)
    assert doubt < 0.01
    assert steps["features"].isfinite().all()


def test_the_risk_level_is_the_nearest_hit_over_the_range():
    scenes = Scenes.from_list([WALL, {**WALL, "obstacles": []}])
    level = USVEnv(scenes=scenes).append_transform(SonarRiskLevel()).reset()["risk_level"]
    assert level.flatten().tolist() == pytest.approx([0.4, 1])


def test_sensor_noise_leaves_misses_and_drops_hits():
    env = USVEnv(scenes=Scenes.from_list([WALL] * 2000)).append_transform(
        BoatSensorNoise(0.1, 0.25)
    )
    seen = env.reset()["observation"]
    assert seen[:, 0].std() == pytest.approx(0.1, rel=0.1)
    assert not seen[:, 4:14].any()
    assert (seen[:, 14] == 0).float().mean() == pytest.approx(0.25, abs=0.04)


def test_a_slip_moves_the_boat_but_is_not_seen():
    transform = Compose(ActuatorNoise(0.9, 9), BoatFeatures(1))
    steps = drive(Scenes.from_list([WALL] * 2000), torch.full((1, 2000), 4), transform)
    assert (steps["action"] == 4).all()
    assert not steps["next", "features"][..., 5:7].any()
    assert (steps["next", "pose"][..., 2] != 0).float().mean() == pytest.approx(
        0.9 * 2 / 3, abs=0.04
    )


def test_reading_a_replay_through_the_mirror_leaves_it_as_it_was():
    features = BoatFeatures(1)
    steps = USVEnv(6, seed=0).append_transform(features).rollout(2).reshape(-1)
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(12), transform=MirrorBoat(features))
    replay.extend(steps)
    assert not torch.equal(replay[:]["features"], steps["features"])
    for key in ("features", ("next", "features"), "action"):
        assert torch.equal(replay.storage[:][key], steps[key])


def test_training_noise_grows_over_half_of_the_boats_and_never_reaches_evaluation():
    words = ["env.training_noise=0.5", "env.rules.vortices=0", "env.rules.speed=0"]
    task = make_task(train_config(words))
    sideways = task.env(Split.TRAINING, range(4000)).reset()["observation"][:, 1]
    assert not sideways[:2000].any()
    assert sideways[-400:].std() == pytest.approx(0.45, abs=0.05)
    assert not task.env(Split.CALIBRATION, range(50)).reset()["observation"][:, 1].any()
