"""Users bring their own task, network and callbacks, and train on."""

import json
import shutil

import pytest
import torch
from tensordict import TensorDict

import torchrl_rqiqn as rq
from tests.environments import Count, Signs, Walk
from tests.helpers import gym_run, stop_at, tiny, tiny_run
from torchrl_rqiqn.envs.usv import USVEnv
from torchrl_rqiqn.reports.report import find_runs, read_curve
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Split

LEARNING = ("total_frames=1600", "replay.batch_size=32", "evaluation.episodes=40")
LEARNING += ("schedule.update_every=4", "optimizer.lr=3e-3", "evaluation.weights=last")


def test_a_torchrl_environment_is_learned_through_a_resume(tmp_path):
    words = ["experiment=torchrl", "env._target_=tests.environments.Walk", "+env.kwargs.prize=2"]
    stop_at(800, lambda: tiny_run(tmp_path, *words, *LEARNING))
    assert rq.resume(tmp_path)["evaluation"]["return"] > 5.5  # of 6; chance gets 3


def test_a_batched_torchrl_environment_is_its_own_batch(tmp_path):
    words = ["experiment=torchrl", "env.observation_keys=[observation]", f"run_dir={tmp_path}"]
    assert rq.train(tiny(*words), env=USVEnv)["evaluation"]["length"] <= 30
    task, actor = rq.load_run(tmp_path, env=USVEnv)
    assert actor.in_keys == ["observation"]
    assert isinstance(task.env(Split.TEST, range(3)).base_env, USVEnv)


@pytest.mark.parametrize(("agent", "value"), [("dqn", "{}"), ("rqiqn", "[{},12]")])
def test_an_encoder_named_in_the_config_is_learned(agent, value, tmp_path):
    encoder = value.format("{_target_:tests.environments.Signs,width:24}")
    run = gym_run(tmp_path, "Count", f"agent={agent}", f"network.encoder={encoder}", *LEARNING)
    own = next(
        part for part in rq.load_policy(run, weights="last").modules() if type(part) is Signs
    )
    assert own.layers[1].num_features == 24
    assert own.layers[1].num_batches_tracked == RunFolder(run).read_summary()["updates"]
    assert rq.evaluate(run)["is_success"] > 0.9


@pytest.mark.parametrize("make", [Count, Walk])
def test_factories_from_python(make, tmp_path):
    words = tiny("experiment=gym", f"run_dir={tmp_path}", *LEARNING)
    words.remove("experiment=gym")
    results = rq.train(words, env=make, encoder=Signs)["evaluation"]
    assert results["return"] > 0.9 * results["length"]
    assert rq.evaluate(tmp_path, env=make, encoder=Signs) == results
    with pytest.raises(ValueError, match="encoder came from Python"):
        rq.load_policy(tmp_path, env=make)


@pytest.mark.parametrize(
    "word", ["network.encoder={_target_:os.mkdir,path:made}", "env.wrappers=[{_target_:os.mkdir}]"]
)
def test_a_target_of_another_kind_is_never_called(word, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"os\.mkdir must be a subclass of"):
        gym_run("run", "Short", word)
    assert not list(tmp_path.iterdir())


def test_a_callback_sees_the_metrics_and_can_end_the_run(tmp_path):
    seen = []

    def callback(frames, metrics):
        seen.append((frames, metrics.get("validation/return")))
        return "validation/return" in metrics

    summary = rq.train(tiny("experiment=cartpole", f"run_dir={tmp_path}"), callbacks=[callback])
    assert summary["frames"] == 160
    assert seen[-1] == (160, read_curve(RunFolder(tmp_path), "validation/return")[0, 1])
    assert rq.resume(tmp_path, total_frames=320)["frames"] == 320


def test_a_callbacks_exception_leaves_a_run_that_resumes_exactly(tmp_path):
    def prune(frames, _):
        if frames >= 160:
            raise KeyError("pruned")

    with pytest.raises(KeyError, match="pruned"):
        rq.train(tiny("experiment=cartpole", f"run_dir={tmp_path}/a"), callbacks=[prune])
    rq.resume(tmp_path / "a")
    runs = tmp_path / "a", tiny_run(tmp_path / "b", "experiment=cartpole")
    torch.testing.assert_close(
        *(RunFolder(run).load_weights("last") for run in runs), rtol=0, atol=0
    )


def test_a_finished_run_trains_on_and_keeps_its_results(tmp_path):
    run = RunFolder(
        gym_run(
            tmp_path,
            "Count",
            "optimizer.lr=3e-3",
            "replay.batch_size=32",
            "evaluation.episodes=100",
            "evaluation.validation_episodes=30",
        )
    )
    first, curve = run.read_summary(), read_curve(run, "train/loss")
    with pytest.raises(ValueError, match="has 320 frames"):
        rq.resume(tmp_path, total_frames=300)
    stop_at(400, lambda: rq.resume(tmp_path, total_frames=3200))
    second = rq.resume(tmp_path)
    assert (second["frames"], second["updates"]) == (3200, 16 + (3200 - 320 - 64) / 16)
    assert second["evaluation"]["return"] > max(0.85, first["evaluation"]["return"])
    assert rq.evaluate(tmp_path / "earlier/320") == first["evaluation"]
    assert json.loads((tmp_path / "earlier/320/summary.json").read_text()) == first
    assert read_curve(run, "train/loss")[: len(curve)].tolist() == curve.tolist()
    assert len(find_runs([tmp_path])) == 1


def test_training_on_never_loses_the_best_weights(tmp_path, monkeypatch):
    run = RunFolder(tiny_run(tmp_path, "experiment=cartpole"))
    best, scores = run.load_weights("best"), iter([9, 1, 1])
    monkeypatch.setattr(
        "torchrl_rqiqn.criteria.mean.Settings.validate", lambda *_: ({}, [next(scores)])
    )
    assert rq.resume(tmp_path, total_frames=800)["weights_from_frame"] == best["frames"]
    torch.testing.assert_close(run.load_weights("best"), best, rtol=0, atol=0)


@pytest.mark.parametrize("more", ["replay.prioritized=true", "replay.directory=."])
def test_a_stopped_run_takes_a_larger_total_with_all_its_replay(more, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stop_at(160, lambda: tiny_run("run", "experiment=cartpole", "replay.capacity=9999", more))
    before = RunFolder("run").load_state()["learner"]["replay"]["_storage"]["_storage"][
        "observation"
    ]
    before = before[:144].clone()
    stop_at(640, lambda: rq.resume("run", total_frames=800))
    after = RunFolder("run").load_state()["learner"]["replay"]["_storage"]
    assert after["_len"] == 640 - 16
    assert torch.equal(after["_storage"]["observation"][:144], before)
    assert rq.resume("run")["updates"] == (800 - 64) / 16


@pytest.mark.parametrize("agent", ["rqiqn", "c51"])
def test_a_run_starts_from_anothers_weights_and_scales(agent, tmp_path):
    source = gym_run(tmp_path / "source", "Count", f"agent={agent}", *LEARNING)
    state = TensorDict(observation=torch.randn(9, 2), batch_size=[9])
    expected = rq.load_policy(source)(state.copy())["action_value"]
    other = [
        f"agent={agent}",
        f"init_from={source}",
        "+env.kwargs={reward_unit:1.5,observation_unit:9}",
    ]
    stop_at(16, lambda: gym_run(tmp_path / "run", "Count", *other))
    assert torch.equal(rq.load_policy(tmp_path / "run")(state)["action_value"], expected)
    with pytest.raises(ValueError, match="do not fit this agent"):
        gym_run(tmp_path / "wide", "Count", *other, "network.head=[7]")
    shutil.rmtree(source)
    assert rq.resume(tmp_path / "run")["updates"] == 16


def test_the_boats_navigator_does_not_learn_of_a_changed_task(boat_run):
    task, _ = rq.load_run(boat_run, env={"physics": {"drag": 0.4}})
    assert task.env(Split.TEST, range(1)).base_env.physics.drag == 0.4
    assert task.features().navigator.physics.drag == 0.2
