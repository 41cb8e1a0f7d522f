"""Collection on Ray, in a network namespace that has nothing but loopback.

Even with usage statistics off, a Ray head asks cloud metadata addresses where it runs and sends one
report. The settings below stop both, and the namespace makes sure.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys

import pytest

from tests.helpers import OWN_TASK, ROOT, tiny

ISOLATED = ["unshare", "--net", "--map-root-user"]


@pytest.mark.slow
def test_two_workers_collect_on_a_users_task_with_the_learners_weights(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("no network namespaces here")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    (tmp_path / "mine.py").write_text(OWN_TASK)
    variables = {
        "HOME": str(tmp_path),
        "PYTHONPATH": str(ROOT),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    command = [*ISOLATED, sys.executable, __file__]
    options = {"cwd": tmp_path, "env": os.environ | variables, "capture_output": True, "text": True}
    done = subprocess.run(command, timeout=240, check=False, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    # Random play lasts 22 steps: the workers must have had the new weights and epsilon.
    assert json.loads((tmp_path / "lengths.json").read_text()) > 45


if __name__ == "__main__":
    import ray

    import torchrl_rqiqn as rq
    from torchrl_rqiqn.reports.report import read_curve
    from torchrl_rqiqn.runs.folder import RunFolder

    set_flags, up = 0x8914, 0x1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH14x", b"lo", up))
    ray.init(
        num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=2**27
    )
    sizes = ["total_frames=12800", "env.num_envs=16", "schedule.collect=256", "env.max_steps=100"]
    learning = ["replay.capacity=12800", "replay.batch_size=64", "schedule.target_every=400"]
    own = ["env.id=mine:Mine-v0", "env.wrappers=[{_target_:mine.Same}]"]
    rq.train(tiny("experiment=cartpole", "ray_workers=2", "run_dir=run", *own, *sizes, *learning))
    assert set(read_curve(RunFolder("run"), "episodes/mine")[:, 1]) == {7}
    walk = ["experiment=torchrl", "env._target_=tests.environments.Walk", "run_dir=walk"]
    assert rq.train(tiny(*walk, "ray_workers=2"))["updates"] == 16
    box = ["experiment=pendulum", "agent.recurrent=true", "agent.sequence=4", "env.max_steps=8"]
    assert rq.train(tiny(*box, "run_dir=box", "ray_workers=1"))["updates"] == 16
    ray.shutdown()
    with open("lengths.json", "w") as file:
        json.dump(read_curve(RunFolder("run"), "episodes/length")[-10:, 1].mean(), file)
