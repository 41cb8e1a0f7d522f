import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from tensordict.nn import TensorDictSequential
from torchrl.envs import GymEnv, InitTracker
from torchrl.modules import GRUModule

import torchrl_rqiqn as rq
from tests.environments import Short, Walk
from tests.helpers import ROOT, make_agent, tiny, tiny_run
from torchrl_rqiqn.tasks import Split


@pytest.mark.parametrize(
    ("overrides", "risk"),
    [
        (["experiment=usv_best"], {"risk": "adaptive"}),
        (["experiment=usv_paper"], {"risk": "wang"}),
        (["experiment=cartpole", "agent=qrdqn"], {"risk": "cvar", "risk_level": 0.25}),
        (["experiment=gym", "env.id=Taxi-v4", "agent=rainbow"], {}),
        (["experiment=gym", "env.id=Blackjack-v1", "agent=dqn"], {}),
        (["experiment=cartpole", "agent=fqf"], {"risk": "cpw"}),
        pytest.param(["experiment=atari_fast", "total_frames=96"], {}, marks=pytest.mark.slow),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_onnx_acts_as_pytorch_does_at_any_batch_size(overrides, risk, tmp_path):
    task, actor = rq.load_run(tiny_run(tmp_path / "run", *overrides), **risk)
    policy = rq.export(actor, tmp_path / "policy.onnx", task)
    assert str(ROOT).encode() not in (tmp_path / "policy.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    level = float(session.get_modelmeta().custom_metadata_map["risk_level"])
    keys = {
        name: tuple(name.split("."))
        for name in policy.inputs
        if name not in ("risk_level", "state")
    }
    for count in (1, 7):
        record = [
            *keys.values(),
            "action_value",
            *(["quantiles"] * ("risk_level" in policy.inputs)),
        ]
        steps = rq.play(task.env(Split.VALIDATION, range(count)), actor, record)
        extra = (
            {"risk_level": np.full(count, level, np.float32)}
            if "risk_level" in policy.inputs
            else {}
        )
        if "state" in policy.inputs:
            extra["state"] = np.zeros((count, session.get_inputs()[-1].shape[1]), np.float32)
        for step in steps.unbind(1):
            feed = {
                name: step[key].to(policy.inputs[name].dtype).numpy() for name, key in keys.items()
            }
            feed |= extra
            action, quantiles, *state = session.run(None, feed)
            extra |= {"state": state[0]} if state else {}
            alive = step["alive"].numpy()
            expected = step.get("quantiles", step["action_value"].unsqueeze(1))
            np.testing.assert_allclose(quantiles[alive], expected[alive], atol=2e-4, rtol=1e-4)
            assert np.array_equal(action[alive], step["action"][alive])


def test_the_risk_level_is_an_input_for_each_row(cartpole_run, tmp_path):
    task, actor = rq.load_run(cartpole_run)
    rq.export(actor, tmp_path / "policy.onnx", task)
    state = task.env(Split.TEST, range(1)).reset()
    feed = {
        "observation": state["observation"].expand(2, 4).numpy(),
        "risk_level": np.float32([1, 0.3]),
    }
    quantiles = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["quantiles"], feed)[0]
    for row, risk in zip(quantiles, (rq.Mean(), rq.CVaR(0.3)), strict=True):
        actor.risk = risk
        with torch.no_grad():
            np.testing.assert_allclose(row, actor(state)["quantiles"][0], atol=1e-4)


class Odd(Short):
    """Spaces that start off zero, in several dtypes, with a mask for each part of the action."""

    action_space = spaces.MultiDiscrete([2, 3], np.int32, start=[10, -1])
    observation_space = spaces.Dict(
        cue=spaces.Discrete(3, start=-1),
        grey=spaces.Box(0, 9, (4, 5), np.uint8),
        rest=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1, (), np.float64)]),
    )

    def see(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def info(self):
        return {"action_mask": (np.int8([0, 1]), np.int8(np.arange(3) != self.time % 3))}


@pytest.mark.parametrize("agent", ["rqiqn", "dqn"])
def test_the_file_takes_and_gives_exactly_what_the_environment_does(agent, tmp_path):
    rq.train(tiny("experiment=gym", f"agent={agent}", f"run_dir={tmp_path}/run"), env=Odd)
    task, actor = rq.load_run(tmp_path / "run", env=Odd)
    rq.export(actor, tmp_path / "policy.onnx", task)
    session, batch, env = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        rq.GymBatch(Odd),
        Odd(),
    )
    steps = rq.play(batch, actor, ["action_value"])[0]
    seen, info = env.reset(seed=batch.get_extra_state()["episodes"][0][0])
    for step in steps.unbind(0):
        given = {f"observation.{name}": seen[name] for name in ("cue", "grey")}
        given |= {f"observation.rest.{index}": part for index, part in enumerate(seen["rest"])}
        given |= {f"action_mask.{index}": part for index, part in enumerate(info["action_mask"])}
        given |= {"risk_level": np.float32(1)} if agent == "rqiqn" else {}
        feed = {name: np.asarray(value)[None] for name, value in given.items()}
        (action,), (quantiles,) = session.run(None, feed)
        assert action.dtype == np.int32
        assert action.tolist() == [10 + step["action"] // 3, step["action"] % 3 - 1]
        np.testing.assert_allclose(quantiles.mean(0), step["action_value"], atol=1e-5)
        (blind,), _ = session.run(None, feed | {"observation.rest.1": np.float64([np.nan])})
        assert blind[0] == 11
        assert info["action_mask"][1][blind[1] + 1]
        seen, *_, info = env.step(action)


def test_a_torchrl_tasks_file_gives_its_own_form_of_action(tmp_path):
    rq.train(tiny("experiment=torchrl", f"run_dir={tmp_path}/run"), env=Walk)
    task, actor = rq.load_run(tmp_path / "run", env=Walk)
    rq.export(actor, tmp_path / "policy.onnx", task)
    state = actor(task.env(Split.TEST, range(5)).reset())
    feed = {"sensors.reading": state["sensors", "reading"].numpy(), "risk_level": np.ones(5, "f")}
    action = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], feed)[0]
    assert action.tolist() == np.eye(2, dtype=bool)[state["action"]].tolist()


@pytest.mark.parametrize("agent", ["iqn", "c51", "dqn"])
def test_any_actor_of_a_users_loop_is_exported_and_left_as_it_was(agent, tmp_path):
    encoder = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout())
    actor = make_agent(agent, encoder, 8, 2)[0].train()
    env = (
        GymEnv("CartPole-v1")
        if agent == "iqn"
        else rq.GymBatch(lambda: gymnasium.make("CartPole-v1"))
    )
    if agent == "iqn":
        actor = rq.QuantileActor(actor.network, env.action_spec, rq.CVaR(0.5))  # one-hot
    policy = rq.export(actor, tmp_path / "policy.onnx", env)
    assert encoder.training
    steps = rq.play(env, actor, ["observation", "action_value"])[0]
    given = {
        "observation": steps["observation"],
        "risk_level": torch.full(steps.shape, policy.level),
    }
    feed = {name: given[name].numpy() for name in policy.inputs}
    action, quantiles = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feed)
    assert action.tolist() == steps["action"].tolist()
    np.testing.assert_allclose(
        quantiles.mean(1), steps["action_value"], atol=0.02 if agent == "c51" else 1e-5
    )


def test_a_recurrent_actor_gives_its_state_back(tmp_path):
    memory = GRUModule(input_size=4, hidden_size=8, in_key="observation", out_key="memory")
    head = rq.ValueNetwork(torch.nn.Identity(), rq.ImplicitQuantileHead(8, 2), ["memory"])
    env = GymEnv("CartPole-v1", categorical_action_encoding=True)
    env = env.append_transform(InitTracker()).append_transform(memory.make_tensordict_primer())
    actor = rq.QuantileActor(TensorDictSequential(memory, head), env.action_spec)
    with pytest.warns(UserWarning, match="the file takes 1"):
        policy = rq.export(rq.CompiledPolicy(actor), tmp_path / "policy.onnx", env)
    steps = env.rollout(5, actor)[-1:].detach().set("risk_level", torch.ones(1))
    feed = {name: steps[name].numpy() for name in policy.inputs}
    _, quantiles, state = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feed)
    np.testing.assert_allclose(quantiles, steps["quantiles"], atol=1e-5)
    np.testing.assert_allclose(state, steps["next", "recurrent_state"], atol=1e-5)
