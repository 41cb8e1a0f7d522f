"""Continuous, factored and recurrent agents, from the command."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import PendulumEnv

import torchrl_rqiqn as rq
from tests.helpers import stop_at, tiny, tiny_run
from torchrl_rqiqn.envs.usv import BoatFeatures, USVEnv
from torchrl_rqiqn.evaluation.shift import calibrated_monitor
from torchrl_rqiqn.modules import Memory
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Split

RECURRENT = ("agent.recurrent=true", "agent.sequence=4", "agent.memory=8")


def own(name):
    return "experiment=gym", f"env.id=tests.environments:{name}-v0"


def learned(folder, name, frames, *overrides):
    quick = ["progress=false", "schedule.warmup=400", "evaluation.validations=0"]
    quick += ["evaluation.calibration_episodes=0", "network.encoder=[32,32]", "optimizer.lr=0.01"]
    words = [*own(name), f"total_frames={frames}", f"run_dir={folder}", *quick, *overrides]
    return rq.train(words)["evaluation"]


def test_a_box_with_odd_bounds_is_learned(tmp_path):
    assert learned(tmp_path, "Aim", 1600)["return"] > -3  # the best fixed action gets -12.5


@pytest.mark.parametrize(
    ("setting", "bold"),
    [("agent.risk=mean", True), ("agent.risk=cvar", False), ("objective=cvar", False)],
)
def test_a_cautious_policy_avoids_a_rare_large_loss(setting, bold, tmp_path):
    level = ["agent.risk_level=0.2"] * (setting == "agent.risk=cvar")
    results = learned(tmp_path, "Stake", 3000 if level else 1600, setting, *level)
    stake = max(results["returns"]) / 2
    assert stake > 0.75 if bold else stake < 0.25
    assert ("neutral" in results) == (setting == "objective=cvar")


def test_ten_thousand_actions_cost_forty_outputs(tmp_path):
    assert learned(tmp_path, "Dials", 4000, "schedule.update_every=8")["return"] > 3.5
    task, actor = rq.load_run(tmp_path)
    assert actor(task.first_states.copy())["action_value"].shape[-1] == 40


def test_a_recurrent_agent_remembers(tmp_path):
    assert learned(tmp_path, "Recall", 3200, "agent.recurrent=true")["return"] == 1


def test_recalled_memories_are_those_of_acting():
    memory, ends = Memory(torch.nn.Linear(2, 3), 3, 5, ["observation"]), [2, 9]
    rows, before = [], torch.randn(5)
    for step in range(12):
        rows.append(memory(TensorDict(observation=torch.randn(2), memory=before)).detach())
        before = rows[-1]["next", "memory"] * (step not in ends)
    steps = torch.stack(rows).set("steps_to_next_obs", torch.tensor([3, 2, 1, 3, 3, 3] * 2))
    last = (torch.arange(12) + steps["steps_to_next_obs"] - 1).clamp_max(11)
    steps["next", "memory"] = steps["next", "memory"][last]
    stale = steps.clone()
    stale["memory"][[1, 2, 4, 5, 7, 8, 9, 11]] += 1
    stale["next", "memory"][[0, 1, 2, 3, 6, 7, 8]] += 1
    fresh = memory.recalled(stale, 6)
    for key in ("memory", ("next", "memory")):
        torch.testing.assert_close(fresh[key], steps[key])


FORMS = {
    "whole numbers": (*own("Aim"), "+env.kwargs={low:[-3],high:[9],dtype:int16}", "agent=tqc"),
    "factored": (*own("Dials"), "objective=cvar"),
    "recurrent": (*own("Recall"), *RECURRENT, "agent=c51"),
    "everything": (
        *own("Recall"),
        "+env.kwargs.continuous=true",
        *RECURRENT,
        "objective=cvar",
        "network.encoder=[{_target_:tests.environments.Signs},8]",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_resumes_exactly_and_its_file_plays_the_same_episodes(form, tmp_path):
    words = (*FORMS[form], "evaluation.validations=0", "env.actuator_noise=0.1")
    whole, broken = tiny_run(tmp_path / "whole", *words), tmp_path / "broken"
    stop_at(176, lambda: tiny_run(broken, *words))
    rq.resume(broken)
    weights = [RunFolder(one).load_weights("last")["actor"] for one in (whole, broken)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)

    task, actor = rq.load_run(whole, env={"actuator_noise": 0})
    monitor = calibrated_monitor(task, actor, 31, 0.05)
    policy = rq.export(actor, tmp_path / "policy.onnx", task, monitor)
    session, env = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), task.make()
    batch = task.env(Split.TEST, range(1))
    steps = rq.play(batch.append_transform(monitor), actor, ["shift_scores"])[0]
    seen, _ = env.reset(seed=getattr(batch, "base_env", batch)._episodes[0][0])
    feed = {name: example[:1].numpy() for name, example in policy.inputs.items()}
    for step in steps:
        named = seen.items() if isinstance(seen, dict) else [("", seen)]
        for name, value in named:
            name = f"observation.{name}".rstrip(".")
            feed[name] = np.array([value], feed[name].dtype)
        outputs = dict(zip(policy.outputs, session.run(None, feed), strict=True))
        seen, reward, *_ = env.step(outputs["action"][0])
        assert reward == pytest.approx(float(step["next", "reward"]), abs=1e-3)
        np.testing.assert_allclose(outputs["scores"][0], step["shift_scores"], 0.05, 0.1)
        feed |= {key: outputs[f"next_{key}"] for key in feed if key.endswith("state")}
        feed["reward"] = np.float32([reward])


def test_the_continuous_boat_at_its_limits_is_the_discrete_one():
    actions = torch.randint(9, (6, 5))
    features = []
    for continuous in (False, True):
        env = USVEnv(5, seed=3, continuous=continuous).append_transform(BoatFeatures(2, None, 10))
        state = env.reset()
        for action in actions:
            beyond = 3.0 * torch.stack([action // 3 - 1, action % 3 - 1], 1)
            state = env.step_and_maybe_reset(state.set("action", beyond if continuous else action))[
                1
            ]
        features.append(state["features"])
    torch.testing.assert_close(*features)


@pytest.mark.slow
def test_the_continuous_boats_file_carries_its_history(tmp_path):
    task, actor = rq.load_run(tiny_run(tmp_path / "run", "experiment=usv", "agent=tqc"))
    policy = rq.export(actor, tmp_path / "boat.onnx", task)
    session, state = (
        onnxruntime.InferenceSession(tmp_path / "boat.onnx"),
        policy.inputs["state"].numpy(),
    )
    for step in rq.play(task.env(Split.TEST, range(2)), actor, ["observation"], max_steps=4).unbind(
        1
    ):
        action, _, state = session.run(
            None, {"observation": step["observation"].numpy(), "state": state}
        )
        np.testing.assert_allclose(action, step["action"], atol=1e-3)


def test_a_torchrl_environment_may_be_continuous(tmp_path):
    words = tiny("experiment=torchrl", f"run_dir={tmp_path}", "env.observation_keys=[th,thdot]")
    assert rq.train(words, env=PendulumEnv)["evaluation"]["length"] == 30


def test_a_users_values_outrank_the_continuous_recipe(call, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/swing.yaml").write_text(
        "# @package _global_\ndefaults: [gym, _self_]\nenv: {id: Pendulum-v1}\nagent: {n_step: 2}"
    )
    call(
        "train",
        *tiny("experiment=swing", "run_dir=a b", "optimizer.lr=0.5e-2"),
        "--config-dir=mine",
    )
    config = RunFolder("a b").read_config()
    assert (config.agent.n_step, config.optimizer.lr, config.agent.dueling) == (2, 0.005, False)
    assert "keeps the risk that it was trained with" in call("evaluate", "run_dir=a b", "risk=cvar")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("experiment=pendulum agent=dqn", "no form for continuous actions"),
        ("experiment=cartpole agent.truncation=0.1", "without actions=continuous"),
        ("experiment=cartpole agent=tqc", "CartPole-v1 has discrete actions"),
        ("experiment=cartpole agent=dqn agent.recurrent=true", "does not apply to agent=dqn"),
        ("experiment=usv agent.recurrent=true", "env.mirror=false"),
        ("experiment=atari agent.recurrent=true", "stack of frames"),
        (f"{' '.join(own('Dials'))} agent=c51", "cannot factor"),
        (f"{' '.join(own('Dials'))} agent=dqn", "cannot factor"),
    ],
)
def test_what_has_no_such_form_is_refused(words, message, call):
    assert message in call("train", *words.split())


def test_unbounded_actions_are_refused():
    with pytest.raises(ValueError, match="need finite bounds"):
        rq.GymBatch(lambda: gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1")))
