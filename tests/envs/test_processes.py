"""Gymnasium environments shared among processes."""

import multiprocessing
import sys

import pytest

import torchrl_rqiqn as rq
from tests.environments import GlobalDice, Short
from tests.helpers import gym_run, stop_at
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.modules.exploration import RandomPolicy
from torchrl_rqiqn.tasks import Split, make_task

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers start slowly elsewhere")


def task_of(name, *words):
    return make_task(
        train_config(["experiment=gym", f"env.id=tests.environments:{name}-v0", *words])
    )


def test_a_run_in_three_processes_stops_resumes_and_equals_one_in_one(tmp_path):
    alone = rq.resume(gym_run(tmp_path / "one", "Slow", "env.processes=1"))["evaluation"]
    stop_at(150, lambda: gym_run(tmp_path / "three", "Slow", "env.processes=3"))
    shared = rq.resume(tmp_path / "three")["evaluation"]
    assert shared.pop("process") != alone.pop("process")
    assert shared == alone
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("name", "processes"), [("Slow", 2), ("Short", 1), ("SlowDice", 1)])
def test_by_default_only_a_slow_task_with_its_own_generator_is_shared(name, processes, monkeypatch):
    monkeypatch.setattr("torchrl_rqiqn.tasks.gym.task.forkable_cores", lambda: 2)
    with task_of(name).opened(Split.TRAINING, range(4)) as env:
        assert len(env.envs) == 4 // processes


def test_a_shift_reaches_the_workers():
    task = task_of("Slow", "env.processes=2")
    with task.opened(Split.TEST, range(4), shiftable=True) as env:
        policy = RandomPolicy(task.action_spec)
        assert rq.play(env, policy)["next", "reward"].sum(1).all()
        task.parameters(env)["gain"][1](0.0)
        assert not rq.play(env, policy)["next", "reward"].any()


def test_workers_do_not_repeat_each_others_global_random_numbers():
    env = rq.GymBatch(GlobalDice, 3, seed=0, processes=3)
    env.simulators.reset(dict.fromkeys(range(3), 5))
    rewards = {
        outcome.reward for outcome in env.simulators.step(dict.fromkeys(range(3), 0)).values()
    }
    env.close()
    assert len(rewards) == 3


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_a_workers_error_comes_back_as_itself():
    class Wordy(Short):
        def pay(self, action):
            return "much" if multiprocessing.parent_process() else 1

    env = rq.GymBatch(Wordy, 2, processes=2)
    with pytest.raises(ValueError, match="must be one number, not 'much'"):
        env.rollout(2)
    env.close()
    assert not multiprocessing.active_children()
