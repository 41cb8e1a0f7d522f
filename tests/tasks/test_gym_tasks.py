"""Ordinary Gymnasium environments: their masks, seeds, limits, infos and wrappers."""

import math
import pickle
import random
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict.nn import TensorDictModule

import torchrl_rqiqn as rq
from tests.environments import Short
from tests.helpers import gym_run, tiny
from torchrl_rqiqn.configs.commands import ShiftConfig
from torchrl_rqiqn.evaluation.shift import run_study
from torchrl_rqiqn.reports.report import read_curve
from torchrl_rqiqn.runs.folder import RunFolder


def train(make, folder, *words):
    return rq.train(tiny("experiment=gym", f"run_dir={folder}", *words), env=make)


def short(**members):
    return type("Mine", (Short,), members)


PAIR = spaces.MultiDiscrete([2, 3], start=[5, -1])
BY_PART = (np.int8([1, 0]), np.int8([1, 1, 0]))


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (PAIR, BY_PART, {(5, -1), (5, 0)}),
        (PAIR, np.concatenate(BY_PART), {(5, -1), (5, 0)}),
        (PAIR, np.array([[0, 0, 1], [1, 0, 0]], bool), {(5, 1), (6, -1)}),
        (spaces.MultiDiscrete([2, 2]), ([0, 1], [1, 1]), {(1, 0), (1, 1)}),
        (spaces.MultiBinary(3), np.int8([0, 2, 1]), {(0, 0, 1), (0, 1, 1)}),
        (spaces.Discrete(3, start=-1), [1.0, 0.0, 1.0], {(-1,), (1,)}),
    ],
)
@pytest.mark.parametrize("source", ["info", "method"])
def test_only_allowed_actions_are_taken(space, mask, allowed, source, tmp_path):
    taken = set()

    def pay(_, action):
        taken.add(tuple(np.ravel(action).tolist()))
        return 1.0

    given = {"info": lambda _: {"action_mask": mask}}
    given = given if source == "info" else {"action_masks": lambda _: mask}
    make = short(action_space=space, pay=pay, **given)
    train(
        make, tmp_path, "env.actuator_noise=0.5", "agent=dqn" if source == "info" else "agent=iqn"
    )
    rq.GymBatch(make, 4).rollout(4)
    assert taken == allowed


def test_a_mask_that_no_reset_gives_is_obeyed_or_refused_by_name(tmp_path):
    late = []

    def pay(self, action):
        late.extend([action] * (self.time == 2))
        return 1.0

    make = short(pay=pay, info=lambda self: {"action_mask": [0, 1, 0]} if self.time == 2 else {})
    train(make, tmp_path, "agent=dqn")
    assert set(late) == {1}
    with pytest.raises(ValueError, match="action_mask, but none at its first reset"):
        rq.GymBatch(make).rollout(4)


@pytest.mark.parametrize(
    ("space", "mask", "cause"),
    [
        (spaces.MultiDiscrete([2, 2]), [1, 0, 1, 1], "action_mask of 4 values is ambiguous"),
        (spaces.Discrete(3), [1, 1], "action_mask of 2 int64 values does not fit"),
        (spaces.Discrete(3), [0, 0, 0], "action_mask allows no action"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused(space, mask, cause):
    with pytest.raises(ValueError, match=cause):
        rq.GymBatch(short(action_space=space, info=lambda _: {"action_mask": mask})).reset()


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("source", ["reward", "observation"])
def test_every_command_stops_at_a_value_that_is_not_finite(source, value, tmp_path):
    class Mine(Short):
        broken = False

        def spoiled(self, name):
            return Mine.broken and name == source and self.np_random.random() < 0.3

        def pay(self, action):
            return value if self.spoiled("reward") else 1.0

        def see(self):
            return super().see() + (value if self.spoiled("observation") and not self.time else 0)

    train(Mine, tmp_path / "run")
    task, actor = rq.load_run(tmp_path / "run", env=Mine, episodes=50)
    Mine.broken = True
    for work in (
        partial(rq.evaluate, tmp_path / "run", env=Mine, episodes=50),
        partial(run_study, task, actor, ShiftConfig("", parameter="sensor_noise", values=[1])),
        partial(train, Mine, tmp_path / "other"),
    ):
        with pytest.raises(FloatingPointError, match=f"environment's '{source}' is not finite"):
            work()


def test_global_generators_follow_the_seed_and_the_callers_are_left_alone(tmp_path):
    np.random.seed(1), random.seed(1)
    runs = [RunFolder(gym_run(tmp_path / name, "GlobalDice", "seed=3")) for name in "ab"]
    torch.testing.assert_close(*(run.load_weights("last") for run in runs), rtol=0, atol=0)
    assert rq.evaluate(runs[0].path) == runs[1].read_summary()["evaluation"]
    assert (np.random.rand(), random.random()) == (
        np.random.RandomState(1).rand(),
        random.Random(1).random(),
    )


def test_arrays_of_one_number_are_numbers(tmp_path):
    make = short(observation_space=spaces.Discrete(2), see=lambda _: [1], pay=lambda *_: np.ones(1))
    assert train(make, tmp_path)["evaluation"]["return"] == 4
    with pytest.raises(ValueError, match="reward must be one number"):
        rq.GymBatch(short(pay=lambda *_: np.ones(2))).rollout(1)
    with pytest.raises(ValueError, match=r"observation has shape \(3,\), not \(2,\)"):
        rq.GymBatch(short(see=lambda _: np.ones(3))).reset()


def test_a_pickled_batch_goes_on_as_the_original_does():
    env = rq.GymBatch(partial(gymnasium.make, "Taxi-v4"), 2, seed=0)
    state = env.rand_action(env.reset())
    copy = pickle.loads(pickle.dumps(env))
    assert (copy.step(state.clone()) == env.step(state.clone())).all()


class Prices(gymnasium.Env):
    """A table of 21 rows, which only the time limit keeps it inside."""

    observation_space, action_space = spaces.Box(0, 20, ()), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.rows = iter(np.arange(21, dtype=np.float32))
        return next(self.rows), {}

    def step(self, action):
        return next(self.rows), 1.0, False, False, {}


gymnasium.register("Prices-v0", Prices, max_episode_steps=20)


@pytest.mark.parametrize("gamma", [0.99, 0.99999])
def test_no_step_goes_past_the_environments_own_limit(gamma, tmp_path):
    words = ["env.id=Prices-v0", "env.max_steps=null", "evaluation.calibration_episodes=3"]
    summary = rq.train(
        tiny("experiment=gym", f"run_dir={tmp_path}", f"agent.gamma={gamma}", *words)
    )
    assert (summary["evaluation"]["length"], summary["evaluation"]["calibration_steps"]) == (20, 57)


@pytest.mark.parametrize("count", [1, 3])
def test_at_most_twice_num_envs_copies_are_open(count, tmp_path):
    class Counted(Short):
        live = most = 0

        def __init__(self):
            Counted.live += 1
            Counted.most = max(Counted.most, Counted.live)

        def close(self):
            Counted.live -= 1

    many = [f"evaluation.{key}episodes=10" for key in ("", "validation_", "calibration_")]
    train(Counted, tmp_path, f"env.num_envs={count}", *many)
    study = ShiftConfig(
        "", parameter="sensor_noise", values=[1], episodes=9, calibration_episodes=31
    )
    run_study(*rq.load_run(tmp_path, env=Counted), study)
    assert (Counted.most, Counted.live) == (2 * count, 0)


def test_the_test_episodes_do_not_depend_on_how_many_are_played_at_once(tmp_path):
    run = gym_run(tmp_path, "Count")
    few, many = (rq.evaluate(run, episodes=260, env={"num_envs": count}) for count in (7, 200))
    assert few == many


def test_the_last_infos_numbers_are_in_the_table_and_in_tensorboard(tmp_path):
    def info(self):
        if self.time < 4:
            return {"cost": 99}
        won = {"is_success": np.True_} if self.np_random.random() < 0.5 else {}
        return {"cost": np.float32(2.5), "length": 7, "note": "text", "bad": math.nan, **won}

    results = train(short(info=info), tmp_path, "evaluation.episodes=200")["evaluation"]
    assert results.pop("is_success") == pytest.approx(0.5, abs=0.1)
    expected = {
        "episodes": 200,
        "return": 4,
        "length": 4,
        "cost": 2.5,
        "info.length": 7,
        "bad": None,
    }
    assert {name: results[name] for name in expected} == expected
    assert "note" not in results
    for tag in ("episodes/cost", "validation/cost", "evaluation/cost"):
        assert set(read_curve(RunFolder(tmp_path), tag)[:, 1]) == {2.5}


def test_wrappers_apply_in_order(tmp_path):
    clip = "{_target_:gymnasium.wrappers.ClipReward,max_reward:0.5}"
    lift = "{_target_:gymnasium.wrappers.ClipReward,min_reward:2}"
    for name, wrappers, total in (("a", f"{clip},{lift}", 8), ("b", f"{lift},{clip}", 2)):
        run = gym_run(tmp_path / name, "Short", f"env.wrappers=[{wrappers}]")
        assert rq.evaluate(run)["return"] == total


def test_a_factorys_annotations_may_name_what_was_never_imported(tmp_path):
    def encoder(spec: OnlyForTypeCheckers) -> torch.nn.Module:  # noqa: F821
        return torch.nn.Linear(spec["observation"].shape[-1], 7)

    summary = rq.train(tiny("experiment=cartpole", f"run_dir={tmp_path}"), encoder=encoder)
    assert summary["updates"] > 0


def test_a_changed_task_is_evaluated(tmp_path):
    run = gym_run(tmp_path, "Count")
    usual = rq.evaluate(run, episodes=20)["return"]
    tripled = rq.evaluate(run, episodes=20, env={"kwargs": {"reward_unit": 3}})["return"]
    assert tripled == pytest.approx(3 * usual) != 0
    with pytest.raises(ValueError, match="do not fit the changed task"):
        rq.evaluate(run, env={"id": "CartPole-v1"})


@pytest.mark.slow
def test_minigrid_is_learned_with_its_own_wrappers(tmp_path):
    words = [
        "env.id=MiniGrid-Empty-5x5-v0",
        "env.wrappers=[{_target_:minigrid.wrappers.ImgObsWrapper}]",
    ]
    words += ["total_frames=30000", "evaluation.episodes=4", "evaluation.calibration_episodes=0"]
    words += ["replay.batch_size=32", "evaluation.validation_episodes=1", "progress=false"]
    words += ["schedule.update_every=12"]
    assert rq.train(["experiment=gym", f"run_dir={tmp_path}", *words])["evaluation"]["return"] > 0.9


@pytest.mark.parametrize("count", [None, 3])
def test_play_takes_torchrls_own_environments(count):
    from torchrl.envs import GymEnv, SerialEnv

    make = partial(GymEnv, "CartPole-v1")
    env = make() if count is None else SerialEnv(count, make)
    left = TensorDictModule(
        lambda x: torch.tensor([1, 0]).expand(*x.shape[:-1], 2), ["observation"], ["action"]
    )
    steps = rq.play(env, left)
    lengths = steps["alive"].sum(1)
    assert len(steps) == (count or 1)
    assert ((lengths >= 8) & (lengths <= 11)).all()  # pushing one way topples the pole that soon
    assert steps["next", "reward"].sum((1, 2)).tolist() == lengths.tolist()
    assert rq.evaluate_policy(left, env, 5)["episodes"] == (6 if count else 5)
