import numpy as np
import onnxruntime
import pytest
import torch

import torchrl_rqiqn as rq
from tests.helpers import ROOT, tiny_run
from torchrl_rqiqn.tasks import Split


@pytest.mark.parametrize(
    ("overrides", "risk"),
    [
        (["experiment=usv_best"], {"risk": "adaptive"}),
        (["experiment=usv_paper"], {"risk": "wang"}),
        (["experiment=cartpole", "agent=qrdqn"], {"risk": "cvar", "risk_level": 0.25}),
        (["experiment=gym", "env.id=Taxi-v4", "agent=rainbow"], {}),
        (["experiment=gym", "env.id=Blackjack-v1", "agent=dqn"], {}),
        (["experiment=atari_fast", "total_frames=96"], {}),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_onnx_acts_as_pytorch_does_at_any_batch_size(overrides, risk, tmp_path, no_pictures):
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
            feed = {name: step[key].numpy() for name, key in keys.items()} | extra
            action, quantiles, *state = session.run(None, feed)
            extra |= {"state": state[0]} if state else {}
            alive = step["alive"].numpy()
            expected = step.get("quantiles", step["action_value"].unsqueeze(1))
            np.testing.assert_allclose(quantiles[alive], expected[alive], atol=2e-2, rtol=1e-3)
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
