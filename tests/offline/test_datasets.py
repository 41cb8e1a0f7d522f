"""Recording datasets, reading them, and the offline command."""

import json
import shutil
import warnings

import gymnasium
import minari
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import torchrl_rqiqn as rq
from tests.helpers import gym_run, stop_at
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.data.datasets import Dataset
from torchrl_rqiqn.modules.exploration import RandomPolicy
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Split, make_task

SMALL = "experiment=offline progress=false network.encoder=[32] network.head=[] optimizer.lr=1e-2"
SMALL += " replay.batch_size=64 evaluation.episodes=32 evaluation.calibration_episodes=0"
PLANT = spaces.Dict(level=spaces.Box(0, 5000, (1,)), mode=spaces.Discrete(2, start=7))


def train(name, *words, frames=50):
    return rq.train([*SMALL.split(), f"dataset={name}", f"total_frames={frames}", *words])


def record_random(name, episodes, *words):
    task = make_task(
        train_config(["experiment=gym", f"env.id=tests.environments:{name}-v0", *words])
    )
    return rq.record(task, RandomPolicy(task.action_spec), f"our/{name}-v0", episodes)


def plant(episodes=20, spoil=None, env=None):
    """Another program's log: 3 steps that just stop. Action 3 pays 1,000 and 2 never occurs."""
    dice, buffers = np.random.default_rng(0), []
    for number in range(episodes):
        actions = dice.choice([1, 3], 3)
        seen = {"level": dice.uniform(0, 5000, (4, 1)), "mode": dice.integers(7, 9, 4)}
        parts = {"observations": seen, "actions": actions, "rewards": 1000.0 * (actions == 3)}
        parts |= {"terminations": np.zeros(3, bool), "truncations": np.zeros(3, bool)}
        if spoil and number == 5:
            spoil(parts)
        buffers.append(EpisodeBuffer(**parts, infos={}))
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers(
            "plant-v0",
            buffers,
            env,
            observation_space=PLANT,
            action_space=spaces.Discrete(3, start=1),
        )


def test_a_recorded_run_is_what_gymnasium_would_have_given(call):
    gym_run("run", "Dials")
    assert "6 episodes and 6 steps" in call(
        "record", "run_dir=run", "dataset=dials-v0", "episodes=6", "epsilon=1"
    )
    stored = minari.load_dataset("dials-v0")
    assert stored.action_space == stored.recover_environment().action_space
    for episode, steps in zip(stored, Dataset("dials-v0").episodes(range(6)), strict=True):
        assert episode.rewards[0] == (episode.actions[0] == 3 + 5 * episode.observations[0]).sum()
        assert steps["action"].tolist() == (episode.actions - 1).tolist()
        assert steps["action_mask"].tolist() == [[False, *[True] * 9] * 4]
    assert "exists" in call("record", "run_dir=run", "dataset=dials-v0")
    assert minari.load_dataset("dials-v0").total_episodes == 6


def test_the_boats_dataset_names_its_own_water(boat_run):
    stored = rq.record(*rq.load_run(boat_run, env={"physics": {"drag": 0.3}}), "boat-v0", 3)
    assert stored[0].observations.shape == (len(stored[0]) + 1, 26)
    assert stored.recover_environment().unwrapped._vector.boats.physics.drag == 0.3


def test_it_learns_from_random_play_and_is_tried_in_the_datasets_environment():
    record_random("Count", 400, "+env.kwargs.reward_unit=0.001")
    found = train("our/Count-v0", frames=200)["evaluation"]
    assert found["logged_return"] < 0.0005 < 0.00085 < found["return"]
    assert found["held_out_episodes"] == 40


def test_it_learns_continuous_actions_in_odd_units():
    record_random("Aim", 400)
    found = train("our/Aim-v0", "agent.conservative=0.1", frames=250)["evaluation"]
    assert found["logged_return"] < -13 < -6 < found["return"]


def test_with_no_simulator_it_reports_exports_and_opens_without_its_dataset(call, tmp_path):
    plant(60)
    found = train(
        "plant-v0", "run_dir=run", "agent.gamma=0.5", "schedule.target_every=10", frames=200
    )
    assert "return" not in found["evaluation"]
    # The recordings only stop, so the value goes on: 1,000 / (1 - 0.5).
    assert found["evaluation"]["predicted_return"] == pytest.approx(2000, rel=0.1)
    assert "held_out_below_0.05" in call("evaluate", "run_dir=run")
    assert "predicted_return" in call("report", "runs=run")
    assert "no environment" in call("record", "run_dir=run", "dataset=more-v0")
    assert not (tmp_path / "datasets/more-v0").exists()
    shutil.rmtree(tmp_path / "datasets")
    assert "there is no dataset plant-v0" in call("evaluate", "run_dir=run")
    call("export", "run_dir=run", "output=policy.onnx")
    given = {"observation.level": np.float32([[900]]), "observation.mode": np.array([8])}
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(["action"], given | {"risk_level": np.float32([1])})[0].tolist() == [3]


@pytest.mark.parametrize(
    "words", ["agent=iqn agent.n_step=2", "agent=qrdqn agent.risk=cvar", "agent=fqf"]
)
def test_the_other_quantile_agents_learn_too(words):
    plant(40)
    found = train("plant-v0", "agent.gamma=0", *words.split(), frames=60)["evaluation"]
    assert found["predicted_return"] == pytest.approx(1000, rel=0.2)


def test_validation_stops_before_the_noise_is_memorised():
    task = make_task(train_config(["experiment=gym", "env.id=torchrl_rqiqn.envs.signs:Signs-v0"]))
    rq.record(task, RandomPolicy(task.action_spec), "signs-v0", 30)
    losses = []

    def watch(_, metrics):
        losses.extend(x for tag, x in metrics.items() if tag == "validation/check_loss")

    words = "dataset=signs-v0 agent=iqn_check total_frames=250 evaluation.validations=10"
    summary = rq.train([*SMALL.split(), *words.split()], callbacks=[watch])
    assert summary["weights_from_frame"] == 25 * (1 + np.argmin(losses)) < 200


def test_whole_episodes_are_held_out():
    plant(20)
    task = make_task(train_config(["experiment=offline", "dataset=plant-v0"]))
    splits = (Split.TRAINING, Split.VALIDATION, Split.TEST)
    parts = [[float(x["observation", "level"][0]) for x in task.stored_episodes(s)] for s in splits]
    assert list(map(len, parts)) == [14, 4, 2]
    assert len({level for part in parts for level in part}) == 20


def test_a_stopped_run_resumes_bit_for_bit_and_trains_on_with_its_radius():
    plant()
    whole = train("plant-v0", "run_dir=whole", frames=100)
    stop_at(50, lambda: train("plant-v0", "run_dir=parts", frames=100))
    resumed = rq.resume("parts")
    assert (resumed["settled"], resumed["evaluation"]) == (whole["settled"], whole["evaluation"])
    RunFolder("parts").write_summary(resumed | {"settled": {"radius": 75.0}})
    assert rq.resume("parts", total_frames=140)["settled"]["radius"] == pytest.approx(75, abs=1)
    minari.load_dataset("plant-v0").storage.update_metadata({"total_steps": 61})
    with pytest.raises(ValueError, match="has changed"):
        rq.resume("parts", total_frames=200)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x["rewards"].put(1, np.nan), "episode 5: reward is not finite at step 1"),
        (lambda x: x["observations"]["level"].put(3, np.inf), "level is not finite at step 3"),
        (lambda x: x["observations"]["mode"].put(0, 9), "mode has a value outside"),
        (lambda x: x["actions"].put(0, 0), "an action lies outside"),
        (lambda x: x["terminations"].put(0, True), "ends at step 0, and yet goes on"),
        (lambda x: x.update(actions=x["actions"][:2]), "3 steps need 3 of action, not 2"),
    ],
)
def test_a_bad_episode_is_named_before_any_work(spoil, message, tmp_path):
    plant(spoil=spoil)
    with pytest.raises(ValueError, match=message):
        train("plant-v0", "run_dir=run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("episodes", "words", "message"),
    [
        (0, "dataset=plant-v0", "is empty"),
        (2, "dataset=plant-v0", "at least 3"),
        (3, "dataset=other-v0", "there is no dataset other-v0"),
        (3, "dataset=../plant", "no Minari id"),
        (3, "", "dataset is required"),
        (3, "dataset=plant-v0 env.id=CartPole-v1", "spaces are not the dataset's"),
        (3, "dataset=plant-v0 objective=cvar", "objective=cvar cannot learn"),
        (3, "dataset=plant-v0 agent=c51", "does not apply to agent=c51"),
        (3, "dataset=plant-v0 experiment=cartpole", "needs experiment=offline"),
    ],
)
def test_mistakes_are_named_and_nothing_is_downloaded(episodes, words, message, call, monkeypatch):
    plant(episodes)
    monkeypatch.setattr("minari.download_dataset", pytest.fail)
    assert message in call("train", "experiment=offline", *words.split())


def test_a_dataset_can_name_only_an_environment(tmp_path, capsys):
    stored = plant()
    spec = gymnasium.envs.registration.EnvSpec("Odd-v0", "os:mkdir", kwargs={"path": "made"})
    file = stored.storage.data_path / "metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"env_spec": spec.to_json()}))
    assert "return" not in train("plant-v0", frames=2)["evaluation"]
    assert "must be a subclass of Env" in capsys.readouterr().err
    assert not (tmp_path / "made").exists()
    metadata = json.loads(file.read_text())
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="does not state its spaces"):
        train("plant-v0")
    assert not (tmp_path / "made").exists()


def test_a_run_neither_downloads_nor_ignores_a_mistyped_environment():
    record_random("Short", 3)
    train("our/Short-v0", "run_dir=run", "env.download=true", frames=2)
    assert not RunFolder("run").read_config().env.download
    with pytest.raises(ValueError, match=r"cannot make env\.id=Shrot-v0"):
        rq.evaluate("run", env={"id": "Shrot-v0"})


def test_a_stored_step_leads_to_the_next(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "relative")
    stored = record_random("Short", 3, "env.max_steps=3")
    (steps,) = Dataset("our/Short-v0").episodes([1])
    assert torch.equal(steps["next", "observation"], torch.tensor(stored[1].observations[1:]))
    assert steps["next", "done"].view(-1).tolist() == [False, False, True]
    assert not steps["next", "terminated"].any()
