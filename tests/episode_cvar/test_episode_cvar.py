"""The CVaR of a whole episode: its parts, and tasks with exact answers."""

import importlib

import numpy as np
import onnxruntime
import pytest
import torch
from torchrl.envs import check_env_specs

import torchrl_rqiqn as rq
from tests.fake_cuda import fake_cuda
from tests.helpers import ROOT, stop_at, tiny, tiny_run, transitions
from torchrl_rqiqn.configs.commands import ShiftConfig
from torchrl_rqiqn.envs import gambles
from torchrl_rqiqn.evaluation.shift import run_study
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Split

CVAR = ("objective=cvar", "objective.level=0.5")


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("exact_risk")


@pytest.mark.parametrize(
    ("game", "level", "optimum", "neutral"),
    [
        (gambles.Coins, 0.25, 4.719, 4.531),
        (gambles.Fork, 0.2, -8, -20),
        (gambles.Betting, 0.2, 7.085, -16),
    ],
)
def test_the_exact_answers(game, level, optimum, neutral, exact):
    assert exact.optimal_cvar(game(), level) == pytest.approx(optimum, abs=1e-3)
    assert exact.neutral_cvar(game(), level) == pytest.approx(neutral, abs=1e-3)


def small_actor(env, scale=10):
    network = rq.ValueNetwork(torch.nn.Linear(2, 8), rq.ImplicitQuantileHead(8, 2))
    return rq.EpisodeCVaRActor(
        rq.ShortfallNetwork(network, 2, scale), env.action_spec, rq.Shortfall(0.5)
    )


def test_the_target_falls_by_each_reward_and_starts_afresh():
    env = rq.GymBatch(gambles.Coins, 3, seed=0).append_transform(rq.RemainingTarget(10, 0.9))
    check_env_specs(env)
    actor = small_actor(env)
    actor.first_target.fill_(5)
    steps = env.rollout(10, actor, break_when_any_done=False)
    expected = (steps["target"] - steps["next", "reward"]) / 0.9
    torch.testing.assert_close(steps["next", "target"], expected)
    assert steps["target"][:, [0, 8]].unique().tolist() == [5]
    assert torch.equal(steps["target"][:, 1:8], steps["next", "target"][:, :7])


def test_a_relabelled_row_is_one_true_step_and_the_others_keep_their_window():
    time = torch.arange(40)
    steps = transitions(time, time, 2.0, time + 1, target=(100.0 - 2 * time)[:, None])
    steps["next", "target"] = steps["target"] - 2
    stored = rq.NStep(3, 0.5, keep_first=True)(steps)
    before = stored.clone()
    sample = rq.RelabelTarget(10, share=0.5)(stored)
    new = sample["target"][:, 0] != before["target"][:, 0]
    assert 0.4 < new.float().mean() < 0.6
    assert (stored == before).all()
    assert (sample[~new] == before[~new].exclude("one_step")).all()
    moved = sample[new]
    assert torch.equal(moved["next", "observation"], moved["observation"] + 1)
    neutral = moved["target"] == 64 * 10  # which never falls
    torch.testing.assert_close(moved["next", "target"], moved["target"] - 2 * ~neutral)
    assert [moved[key].unique().tolist() for key in ("steps_to_next_obs", ("next", "reward"))] == [
        [1],
        [2],
    ]
    torch.testing.assert_close(moved["gamma"], torch.full((len(moved),), 0.5))
    with pytest.raises(ValueError, match="keep_first=True"):
        rq.RelabelTarget(10)(rq.NStep(3, 0.5)(steps))


def test_the_search_can_never_do_worse_than_the_neutral_target():
    actor = small_actor(rq.GymBatch(gambles.Coins))

    def play_returns():
        return torch.arange(10.0) + (actor.first_target == actor.neutral_target)

    assert rq.search_first_target(actor, play_returns).min() == 1
    assert actor.first_target == actor.neutral_target


def learned(name, level, folder, *words):
    task = [
        "experiment=gym",
        f"env.id={gambles.__name__}:{name}-v0",
        "agent.gamma=1",
        "objective=cvar",
    ]
    few = ["evaluation.calibration_episodes=0", "progress=false", "evaluation.validations=1"]
    rq.train([*task, f"objective.level={level}", f"run_dir={folder}", *few, *words])
    task, actor = rq.load_run(folder)
    return task.make().unwrapped, actor


@pytest.mark.parametrize(("agent", "unit"), [("rqiqn", 1), ("qrdqn", 1e-4), ("fqf", 1e3)])
@pytest.mark.slow
def test_fork_is_solved_where_per_step_cvar_gets_minus_10(agent, unit, exact, tmp_path):
    words = [f"agent={agent}", "total_frames=12000", f"+env.kwargs.unit={unit}"]
    game, actor = learned("Fork", 0.2, tmp_path, *words)
    assert exact.cvar(exact.distribution(game, exact.of_actor(game, actor)), 0.2) == pytest.approx(
        -8
    )
    neutral = exact.of_actor(game, rq.load_policy(tmp_path, risk="mean"))
    assert exact.cvar(exact.distribution(game, neutral), 0.2) == pytest.approx(-20)


@pytest.mark.slow
def test_coins_beats_the_neutral_agent_without_seeing_its_winnings(exact, tmp_path):
    game, actor = learned("Coins", 0.25, tmp_path, "total_frames=40000", "+env.kwargs.blind=true")
    assert exact.cvar(exact.distribution(game, exact.of_actor(game, actor)), 0.25) > 4.6


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(
            ["experiment=gym", "env.id=Taxi-v4", "env.max_steps=8"], marks=pytest.mark.slow
        ),
        ["experiment=usv", "objective.level=0.9"],
    ],
)
def test_it_resumes_bit_for_bit_and_keeps_to_cudas_rules(words, tmp_path):
    stop_at(176, lambda: tiny_run(tmp_path / "a", *CVAR, *words))
    rq.resume(tmp_path / "a")
    runs = tmp_path / "a", tiny_run(tmp_path / "b", *CVAR, *words)
    torch.testing.assert_close(
        *(RunFolder(run).load_weights("last") for run in runs), rtol=0, atol=0
    )
    with fake_cuda():
        tiny_run(
            tmp_path / "c",
            *CVAR,
            *words,
            "device=cuda",
            "total_frames=96",
            "evaluation.validations=0",
        )


@pytest.mark.parametrize("experiment", ["usv", "cartpole"])
@pytest.mark.slow
def test_the_target_travels_in_the_exported_state(experiment, tmp_path):
    run = tiny_run(tmp_path / "run", *CVAR, f"experiment={experiment}", "evaluation.validations=0")
    task, actor = rq.load_run(run)
    actor.first_target.fill_(7)
    assert list(rq.export(actor, tmp_path / "p.onnx", task).inputs) == [
        "observation",
        "reward",
        "state",
    ]
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    steps = rq.play(task.env(Split.TEST, range(1)), actor, ["observation", "target"])
    state, reward = np.zeros((1, session.get_inputs()[-1].shape[1]), "f"), np.float32([99])
    for step in steps.unbind(1):
        feed = {"observation": step["observation"].numpy(), "reward": reward, "state": state}
        action, _, state = session.run(None, feed)
        assert (action[0], state[0, -2]) == (
            step["action"],
            pytest.approx(step["target"].item(), abs=1e-4),
        )
        reward = step["next", "reward"][0].numpy()


def test_the_monitor_watches_it(tmp_path):
    task, actor = rq.load_run(tiny_run(tmp_path, *CVAR, "experiment=cartpole", "env.num_envs=16"))
    config = ShiftConfig(
        "", parameter="length", values=[0.5, 5], episodes=20, calibration_episodes=60
    )
    same, longer = (row["alarm_rate"] for row in run_study(task, actor, config).rows)
    assert (same < 0.3, longer) == (True, 1)


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("agent=dqn", "needs a quantile agent"),
        ("agent.munchausen=true", "without agent.munchausen"),
        ("agent.risk=cvar", "takes no risk but mean"),
        ("objective.level=1", "objective.level must be"),
        ("experiment=atari_fast", "clips them"),
    ],
)
def test_what_it_cannot_do_is_refused(word, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        rq.train(tiny(*CVAR, word, f"run_dir={tmp_path}"))
