import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import CatFrames, Compose, RewardSum, StepCounter, TransformedEnv, check_env_specs

from tests.helpers import OPEN_WATER, needs_cuda
from torchrl_rqiqn.envs.usv import (
    Physics,
    SceneRules,
    Scenes,
    Stage,
    USVEnv,
    benchmark_scenes,
    random_scenes,
)
from torchrl_rqiqn.envs.usv.benchmark import BENCHMARK_RULES

COAST = 4


def one_boat(options=None, **scene):
    scenes = Scenes.from_list([{**OPEN_WATER, **scene}])
    return USVEnv(scenes=scenes, dtype=torch.float64, **(options or {}))


def first_step(env, action=COAST):
    return env.step(env.reset().set("action", torch.tensor([action])))["next"][0]


def close(actual, expected, tolerance=1e-9):
    expected = torch.as_tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_the_published_simulators_episodes_replay(shared):
    episodes = json.loads((shared / "usv/traces.json").read_text())
    assert len(episodes) == 48
    for episode in episodes:
        env = one_boat({"substeps": episode["substeps"]}, **episode["scene"])
        state = env.reset()
        for time, seen in enumerate(episode["observations"]):
            if time:
                assert not state["done"]
                state = env.step(state.set("action", torch.tensor([episode["actions"][time - 1]])))[
                    "next"
                ]
                close(state["reward"][0, 0], episode["rewards"][time - 1], 1e-4)
            exact = 26 if episode["sonar_exact"][time] else 4
            close(state["observation"][0, :exact], seen[:exact], 1e-4)
            error = state["pose"][0] - torch.tensor(episode["states"][time], dtype=torch.float64)
            error[2] = error[2].div(2).sin()
            close(error, [0] * 4, 1e-4)
        outcome = (
            "success" if state["success"] else "collision" if state["collision"] else "running"
        )
        assert outcome == episode["outcome"]


def test_seed_348_gives_table_1(shared):
    ours, theirs = benchmark_scenes(), Scenes.load(shared / "usv/table1_scenes.json")
    for name in theirs.to_list()[0]:
        close(getattr(ours, name), getattr(theirs, name), 1e-8)


def test_the_first_benchmark_scene():
    scene = benchmark_scenes(1)
    close(scene.vortices[0, 0], [13.6429, 19.2142, 31.0012], 1e-4)
    close(scene.obstacles[0, -1], [23.7741, 29.8902, 2.5479], 1e-4)


def test_a_benchmark_scene_that_runs_out_of_tries_spends_them_all(monkeypatch):
    monkeypatch.setattr(BENCHMARK_RULES, "tries", 3)
    scenes = benchmark_scenes(20)
    # Three vortices take four numbers each, and three obstacles three.
    draws = torch.from_numpy(np.random.RandomState(348).random_sample((20, 21)))
    placed = scenes.vortices[..., 2] != 0
    assert scenes.vortices.shape == (20, 8, 3)
    assert 20 < placed.sum() < 60
    assert (scenes.vortices[..., :1] == 50 * draws[:, None, :12:4]).any(-1)[placed].all()


def test_motion_and_reward():
    after = first_step(one_boat({"substeps": 1}, speed=1), action=8)
    close(after["pose"], [10.1, 10, math.pi / 60, 1 + (0.4 - 0.2) * 0.1])
    close(after["reward"], [-1 + 0.1])
    close(after["observation"][:2], [math.cos(math.pi / 60), -math.sin(math.pi / 60)])


@pytest.mark.parametrize(("offset", "speed"), [(2, 0.5), (0.25, 1)])
def test_a_vortex_outside_and_inside_its_core(offset, speed):
    env = one_boat(vortices=[[10 - offset, 10, 2 * math.pi]])
    close(env.reset()["observation"][0, :2], [0, speed])
    env.physics.current = 3.0
    close(env.reset()["observation"][0, :2], [0, 3 * speed])


def test_the_sonar_sees_the_nearest_obstacle_ahead_and_in_range():
    starboard = [10 + 4 * 0.5, 10 - 4 * math.sin(math.pi / 3), 0.5]
    beyond = [10 + 12 * 0.5, 10 + 12 * math.sin(math.pi / 3), 1]
    env = one_boat(obstacles=[[18, 10, 1], [15, 10, 1], [6, 10, 2], starboard, beyond])
    expected = torch.zeros(11, 2, dtype=torch.float64)
    expected[5, 0] = 4
    expected[0] = torch.tensor([3.5 * 0.5, -3.5 * math.sin(math.pi / 3)], dtype=torch.float64)
    close(env.reset()["observation"][0, 4:].view(11, 2), expected)


@pytest.mark.parametrize(
    ("scene", "options", "reward", "flags"),
    [
        ({"goal": [11, 10]}, {}, 99, {"success", "success_strict", "terminated"}),
        ({"goal": [11, 10], "obstacles": [[10, 11.5, 1]]}, {}, -51, {"collision", "terminated"}),
        # Only the obstacle with the nearest centre counts, but the strict measure sees the other.
        (
            {"goal": [11, 10], "obstacles": [[10, 13, 2.5], [10, 8, 1]]},
            {},
            99,
            {"success", "terminated"},
        ),
        ({"start": [-1, 10], "goal": [0, 10]}, {}, 99, {"success", "terminated"}),
        (
            {"start": [-1, 10], "goal": [0, 10]},
            {"physics": Physics(boundary=True)},
            -1,
            {"terminated"},
        ),
        (
            {"goal": [11, 10], "obstacles": [[10, 13, 2.5], [10, 8, 1]]},
            {"physics": Physics(strict_collisions=True)},
            -51,
            {"collision", "terminated"},
        ),
        (
            {"start": [-1, 10], "goal": [0, 10]},
            {"physics": Physics(off_map_reward=-7)},
            92,
            {"success", "terminated"},
        ),
        ({}, {"max_steps": 1}, -1, {"truncated"}),
    ],
)
def test_endings(scene, options, reward, flags):
    after = first_step(one_boat(options, **scene))
    assert after["reward"] == reward
    assert {key for key, value in after.items() if value.dtype == torch.bool and value} == flags | {
        "done"
    }


def test_drawn_scenes_keep_the_rules():
    scenes = random_scenes(300, seed=1)
    assert ((scenes.start - scenes.goal).norm(dim=-1) > 40).float().mean() > 0.99
    for scene in scenes.to_list():
        for index, (*centre, radius) in enumerate(scene["obstacles"]):
            assert min(math.dist(centre, scene[end]) for end in ("start", "goal")) >= 10 + radius
            assert all(math.dist(centre, other[:2]) > 0.5 + radius for other in scene["vortices"])
            assert all(math.dist(centre, o[:2]) > radius + o[2] for o in scene["obstacles"][:index])
        assert all(5 <= abs(strength) / math.pi <= 10 for *_, strength in scene["vortices"])


def test_specs_and_stock_transforms():
    check_env_specs(USVEnv(3))
    stack = CatFrames(2, dim=-1, in_keys=["observation"])
    env = TransformedEnv(USVEnv(8, max_steps=40), Compose(stack, RewardSum(), StepCounter()))
    check_env_specs(env)
    steps = env.rollout(90, break_when_any_done=False)
    starts = steps["step_count"][..., 0] == 0
    assert torch.equal(starts[:, 1:], steps["next", "done"][:, :-1, 0])
    assert torch.equal(steps["observation"][starts][:, :26], steps["observation"][starts][:, 26:])


def test_only_the_ended_boat_resets_and_its_final_observation_is_kept():
    scenes = Scenes.from_list(
        [{**OPEN_WATER, "speed": 1, "goal": goal} for goal in ([12, 10], [40, 10])]
    )
    env = USVEnv(scenes=scenes)
    start = env.reset()
    step, state = env.step_and_maybe_reset(start.copy().set("action", torch.tensor([COAST] * 2)))
    assert step["next", "done"].flatten().tolist() == [True, False]
    assert step["next", "observation"][0, 2] < 2
    assert torch.equal(state["observation"][0], start["observation"][0])
    assert torch.equal(state["observation"][1], step["next", "observation"][1])


def test_its_own_reset_of_ended_boats_equals_torchrls():
    actions, runs = torch.randint(9, (60, 32)), []
    for env in (USVEnv(32, seed=0, max_steps=40), TransformedEnv(USVEnv(32, seed=0, max_steps=40))):
        policy = TensorDictModule(partial(next, iter(actions)), [], ["action"])
        runs.append(env.rollout(60, policy, break_when_any_done=False))
    assert 0 < runs[0]["next", "done"][:, :39].sum() < 32
    assert (runs[0] == runs[1]).all()


def test_a_reset_sees_physics_that_changed_after_its_scene_was_drawn():
    env = USVEnv(4, seed=0, rules=SceneRules(speed=0.0))
    assert all(env.reset()["observation"][:, :2].all() for _ in range(2))
    env.physics.current = 0.0
    assert not env.reset()["observation"][:, :2].any()


def test_a_truncated_step_keeps_its_final_observation_in_a_collector():
    batch = next(iter(Collector(USVEnv(2, max_steps=2), frames_per_batch=8)))
    assert batch["next", "truncated"][:, 1].all()
    assert not batch["next", "terminated"].any()
    moved = batch["next", "observation"][:, 1, 2:4].norm(dim=-1) - batch["observation"][
        :, 1, 2:4
    ].norm(dim=-1)
    close(-1 - moved, batch["next", "reward"][:, 1, 0], 1e-4)


def test_boats_that_are_not_stepped_stay():
    env = USVEnv(2)
    start = env.rand_action(env.reset())
    after = env.step(start.copy().set("_step", torch.tensor([True, False])))["next"]
    assert (after["pose"] == start["pose"]).all(1).tolist() == [False, True]


def test_seeds_and_saved_state():
    def goals(env):
        return env.rollout(
            6, lambda td: td.set("action", torch.full((8,), 7)), break_when_any_done=False
        )["pose"]

    first, again, other = (USVEnv(8, max_steps=2, seed=seed) for seed in (0, 0, 1))
    poses = goals(first)
    assert torch.equal(poses, goals(again))
    assert len(torch.cat([poses, goals(other)])[:, ::2].flatten(0, 1).unique(dim=0)) == 48
    other.load_state_dict(first.state_dict())
    assert torch.equal(goals(first), goals(other))


def test_the_curriculum_follows_the_frames():
    env = USVEnv(4, max_steps=1, curriculum=[Stage(0, 1, 2, 30), Stage(8, 3, 4, 35)])
    state, counts = env.reset(), []
    for _ in range(3):
        counts.append(
            {(len(s["vortices"]), len(s["obstacles"])) for s in env.world.as_scenes().to_list()}
        )
        _, state = env.step_and_maybe_reset(env.rand_action(state))
    assert counts == [{(1, 2)}, {(1, 2)}, {(3, 4)}]


def test_refusals():
    with pytest.raises(ValueError, match="num_envs"):
        USVEnv(10**9)
    with pytest.raises(ValueError, match="drag"):
        replace(Physics(), drag=math.nan)
    with pytest.raises(ValueError, match="0 to 8"):
        first_step(one_boat(), action=9)


@needs_cuda
def test_cuda_gives_the_same_steps():
    scenes, action = random_scenes(32, 0), torch.randint(9, (32,))
    envs = [USVEnv(scenes=scenes, dtype=torch.float64, device=device) for device in ("cpu", "cuda")]
    here, there = (
        env.step(env.reset().set("action", action.to(env.device)))["next"] for env in envs
    )
    close(there["observation"].cpu(), here["observation"])
    check_env_specs(USVEnv(4).to("cuda"))


def test_scenes_keep_a_random_share_of_their_objects():
    scenes = random_scenes(2000, 0, SceneRules(vortices=8, obstacles=12, fewest=0.5))
    for discs, most in ((scenes.vortices, 8), (scenes.obstacles, 12)):
        counts = (discs[..., 2] != 0).sum(1)
        assert counts.unique().tolist() == list(range(most // 2, most + 1))
        assert counts.double().mean() == pytest.approx(0.75 * most, abs=0.15)


def test_a_drift_is_uniform_over_the_map_and_a_scene_file_can_hold_it():
    scenes = random_scenes(400, 0, SceneRules(vortices=0, drifting=0.25, drift_speed=3))
    world = USVEnv(scenes=Scenes.from_list(scenes.to_list()))
    world.reset()
    near, far = (
        torch.stack(world.world.current(*torch.full((2, 400), place), Physics()))
        for place in (0.0, 50.0)
    )
    speeds = near.norm(dim=0)
    assert (speeds > 0).double().mean() == pytest.approx(0.25, abs=0.06)
    assert 2.8 < speeds.max() <= 3
    assert ((far - near).norm(dim=0) <= 0.015 * speeds).all()
