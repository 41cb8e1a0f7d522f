"""Learning does not depend on the units of rewards or observations."""

import pytest
import torch
from tensordict import TensorDict

import torchrl_rqiqn as rq
from tests.helpers import AGENTS, gym_run
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.reports.tables import number
from torchrl_rqiqn.tasks import Split
from torchrl_rqiqn.training.scales import measured_task

LEARNING = ("total_frames=3200", "env.num_envs=16", "replay.batch_size=64", "replay.capacity=3200")


@pytest.mark.parametrize(
    "words",
    [
        *([f"agent={agent}"] for agent in AGENTS),
        ["agent=dqn", "agent.kappa=1", "replay.prioritized=true"],
        ["agent=iqn", "agent.munchausen=true"],
        ["agent=rqiqn_released"],
    ],
    ids="-".join,
)
def test_other_units_give_the_same_values_in_those_units(words, tmp_path):
    seen, values = torch.rand(20, 2) - 0.5, []
    for reward, reading in ((1, 1), (1e-6, 1e9)):
        units = [f"+env.kwargs.reward_unit={reward}", f"+env.kwargs.observation_unit={reading}"]
        run = gym_run(tmp_path / str(reward), "Count", *words, *units, "optimizer.eps=1e-4")
        state = TensorDict(observation=reading * seen, batch_size=[20])
        values.append(rq.load_policy(run, weights="last")(state)["action_value"] / reward)
    torch.testing.assert_close(*values, atol=2e-3, rtol=0)


def test_tiny_rewards_are_learned_and_shown(tmp_path):
    run = gym_run(tmp_path, "Count", *LEARNING, "agent=dqn", "+env.kwargs.reward_unit=1e-4")
    assert rq.evaluate(run, episodes=100)["return"] > 0.8e-4  # the best fixed answer gets half
    assert [number("return", x) for x in (1.234e-4, -5e-9, 0.0)] == [
        "0.000123",
        "-5.00e-09",
        "0.000",
    ]


def test_a_reward_that_the_first_random_episodes_miss_still_sets_the_unit():
    words = ["experiment=gym", "env.id=tests.environments:Corridor-v0", "agent.gamma=1"]
    task = measured_task(train_config([*words, "+env.kwargs={toll:0,unit:1e-4,length:6}"]))
    assert not any(steps["next", "reward"].any() for steps in task.random_episodes[:-1])
    assert 2e-4 <= task.config.agent.reward_unit <= 12e-4


@pytest.mark.parametrize(
    "board", ["marker:1,top:1", "marker:2,top:255", r"marker:1,top:255,shape:[2,4,4,3]"]
)
def test_small_values_in_a_uint8_board_or_stack_are_learned(board, tmp_path):
    task, actor = rq.load_run(gym_run(tmp_path, "Board", *LEARNING, f"+env.kwargs={{{board}}}"))
    assert task.env(Split.TEST, range(1)).reset()["observation"].dtype == torch.uint8
    assert any(isinstance(part, torch.nn.Conv2d) for part in actor.modules())
    assert rq.evaluate(tmp_path, episodes=50)["return"] == 1


def test_c51s_measured_support_grows_to_returns_that_random_play_never_reached(tmp_path):
    more = ["agent=c51", "total_frames=16000", "schedule.target_every=200", "exploration.end=0.3"]
    task, actor = rq.load_run(gym_run(tmp_path, "Corridor", *LEARNING, *more), weights="last")
    assert task.config.agent.support[1] < 12 < actor.support[-1]
    values = actor(TensorDict(observation=[5], batch_size=[1]))["action_value"][0]
    assert values.tolist() == pytest.approx([4, 12, 2], abs=0.96)  # the spacing of the atoms
