from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from torchrl.envs import EnvBase, check_env_specs

import torchrl_rqiqn as rq
from tests.helpers import tiny_run
from torchrl_rqiqn.envs.usv import SceneRules, USVEnv
from torchrl_rqiqn.tasks import Split

BOAT = "torchrl_rqiqn.envs.usv.gym:USV-v0"
spaces = gymnasium.spaces


class Guess(gymnasium.Env):
    """Pays 1 for the action that the observation's ``cue`` names. Its spaces start off zero."""

    action_space = spaces.Discrete(2, start=5)
    observation_space = spaces.Dict(
        cue=spaces.Discrete(2, start=-1),
        picture=spaces.Box(0, 255, (6, 5), np.uint8),
        rest=spaces.Tuple(
            [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(0, 1, (), np.float64)]
        ),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.seen = {
            "cue": self.cue - 1,
            "picture": np.zeros((6, 5)),
            "rest": ([1, 2], [0, 1], 0.5),
        }
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == 5 + self.cue), True, False, {}


gymnasium.register("Guess-v0", Guess)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Taxi-v4", "Guess-v0"]
)
@pytest.mark.filterwarnings("ignore:.*WARN")  # one task is sloppy on purpose
def test_specs(name):
    check_env_specs(rq.GymBatch(partial(gymnasium.make, name), 3), break_when_any_done=False)


def test_a_users_own_environment_is_learned(tmp_path):
    more = ["total_frames=2000", "evaluation.episodes=50", "replay.batch_size=32"]
    run = tiny_run(tmp_path / "run", "experiment=gym", "env.id=Guess-v0", *more)
    assert rq.evaluate(run)["return"] == 1


def test_the_infos_mask_is_obeyed(tmp_path):
    task, actor = rq.load_run(tiny_run(tmp_path / "run", "experiment=gym", "env.id=Taxi-v4"))
    steps = task.env(Split.TEST, range(1)).rollout(20, actor)
    assert not steps["action_mask"].all()
    assert steps["action_mask"].gather(-1, steps["action"].unsqueeze(-1)).all()


def test_neighbouring_seeds_share_no_episode():
    make = partial(gymnasium.make, "CartPole-v1")
    starts = torch.cat([rq.GymBatch(make, 8, seed).reset()["observation"] for seed in (0, 1)])
    assert len(starts.unique(dim=0)) == 16


def test_a_saved_state_continues_or_says_that_it_cannot():
    first, second = (
        rq.GymBatch(partial(gymnasium.make, "FrozenLake-v1"), 8, seed) for seed in (0, 1)
    )
    first.rollout(9, break_when_any_done=False)
    first.reset()
    state = first.step_and_maybe_reset(first.rand_action(first.reset()))[1]
    second.load_state_dict(first.state_dict())
    assert second.restored
    assert (first.step(state.clone()) == second.step(state.clone())).all()
    changed = rq.GymBatch(partial(gymnasium.make, "FrozenLake-v1", is_slippery=False), 8)
    changed.load_state_dict(first.state_dict())
    assert not changed.restored


def test_the_gymnasium_boat_passes_its_checker_and_has_the_same_physics():
    env = gymnasium.make(BOAT, render_mode="rgb_array")
    check_env(env.unwrapped)
    native = USVEnv(seed=3)
    state = native.reset()
    np.testing.assert_array_equal(env.reset(seed=3)[0], state["observation"][0])
    before = env.render()
    after = native.step(state.set("action", torch.tensor([8])))["next"]
    observation, reward, *_ = env.step(8)
    np.testing.assert_array_equal(observation, after["observation"][0])
    assert reward == after["reward"].item()
    assert (env.render() != before).any()


@pytest.mark.slow
def test_stable_baselines_dqn_learns_on_the_gymnasium_boat():
    rules = SceneRules(0, 0, start=[10, 10], goal=[16, 14], heading=0, speed=0)
    env = gymnasium.make(BOAT, rules=rules, substeps=10, max_steps=12)
    model = DQN(
        "MlpPolicy", env, 3e-3, exploration_fraction=0.5, target_update_interval=100, seed=0
    )
    returns, _ = evaluate_policy(model.learn(2500), model.get_env(), 1)
    assert returns > 50  # only reaching the goal gives that


def test_vector_boats_reset_at_their_next_step():
    env = gymnasium.make_vec(BOAT, 3, max_steps=2)
    env.reset(seed=0)
    steps = [env.step(np.full(3, 7)) for _ in range(5)]
    assert [step[3].all() for step in steps] == [False, True, False, False, True]
    assert not steps[2][1].any()
    assert steps[2][0] in env.observation_space


@pytest.mark.parametrize(
    ("options", "limit"), [({}, 1000), ({"max_episode_steps": 1100}, 1100), ({"max_steps": 7}, 7)]
)
@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_the_gymnasium_boat_keeps_the_time_limit_that_it_is_given(make, options, limit):
    rules = SceneRules(0, 0, start=[10, 10], goal=[40, 40], heading=0, speed=0)
    env = make(BOAT, rules=rules, substeps=1, **options)
    env.reset(seed=0)
    coast = np.full(env.action_space.shape, 4)
    assert np.argmax([env.step(coast)[3] for _ in range(limit)]) == limit - 1


def test_vector_boats_reset_only_those_in_the_reset_mask():
    env = gymnasium.make_vec(BOAT, 3)
    env.reset(seed=0)
    before = env.step(np.full(3, 7))[0]
    after = env.reset(options={"reset_mask": np.array([False, True, False])})[0]
    assert (after == before).all(1).tolist() == [True, False, True]


@pytest.mark.parametrize("nested", [False, True])
def test_resetting_in_place_gives_what_torchrls_own_reset_gives(nested):
    def make():
        env = gymnasium.make("CartPole-v1")
        space = spaces.Dict(cart=spaces.Tuple([env.observation_space]))
        return TransformObservation(env, lambda seen: {"cart": (seen,)}, space) if nested else env

    def steps(env):
        torch.manual_seed(0)
        state, seen = env.reset(), []
        for _ in range(60):
            step, state = env.step_and_maybe_reset(env.rand_action(state))
            seen.append(step.select("observation", "done", "next"))
        return torch.stack(seen)

    ours, stock = (rq.GymBatch(make, 3, seed=1) for _ in range(2))
    stock.maybe_reset = lambda state: EnvBase.maybe_reset(stock, state)
    stock.run_type_checks = True
    expected = steps(stock)
    assert expected["next", "done"].sum() > 3
    assert (steps(ours) == expected).all()
