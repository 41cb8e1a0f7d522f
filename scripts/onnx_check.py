"""Drives a boat run's test scenes by ONNX beside PyTorch: python scripts/onnx_check.py RUN_DIR"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule

import torchrl_rqiqn as rq
from torchrl_rqiqn.data.episodes import at_end
from torchrl_rqiqn.tasks import Split


def main(run_dir: str) -> None:
    task, actor = rq.load_run(run_dir)
    with tempfile.TemporaryDirectory() as folder:
        policy = rq.export(actor, Path(folder, "policy.onnx"), task)
        session = onnxruntime.InferenceSession(Path(folder, "policy.onnx"))

    def act(
        observation: torch.Tensor, state: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        state = torch.zeros(len(observation), size) if state is None else state
        level = np.full(len(state), policy.level, np.float32)
        inputs = {"observation": observation.numpy(), "risk_level": level, "state": state.numpy()}
        action, _, after = session.run(None, inputs)
        return torch.from_numpy(action), torch.from_numpy(after)

    def drive(driver: TensorDictModule, *record: str) -> TensorDictBase:
        env = task.env(Split.TEST, range(task.test_episodes()))
        steps = rq.play(env, driver, [("next", "success"), *record])
        print(f"success {at_end(steps, ('next', 'success')).float().mean():.1%}")
        return steps

    size = policy.inputs["state"].shape[1]
    print("PyTorch:", end=" ")
    drive(actor)
    print("onnxruntime:", end=" ")
    onnx = TensorDictModule(act, ["observation", "state"], ["action", "state"])
    steps = drive(onnx, *actor.in_keys)
    seen = steps[steps["alive"]]
    with torch.no_grad():
        values = actor(seen.select(*actor.in_keys))["action_value"]
    regret = values.amax(1) - values.gather(1, seen["action"][:, None])[:, 0]
    print(f"{(regret > 0).sum()} of {len(seen):,} actions differ, by up to {regret.max():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
