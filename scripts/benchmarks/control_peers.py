"""A peer's TQC, run until a score or a time: python control_peers.py PEER TASK SEED SECONDS

It runs in the peers' own environment, and prints one line of JSON. Start-up counts, and the
evaluations do not. The settings are the peer's defaults, with rl-baselines3-zoo's for the task.
"""

import json
import sys
import time
from importlib import import_module

import psutil

TASKS = {
    "Pendulum-v1": (-160, 500, {"learning_rate": 1e-3}),
    "LunarLanderContinuous-v3": (
        250,
        5000,
        {"learning_rate": 7.3e-4, "tau": 0.01, "learning_starts": 10_000},
    ),
    "Hopper-v5": (2000, 5000, {"learning_starts": 10_000, "top_quantiles_to_drop_per_net": 5}),
}
"""The score, the steps between evaluations, and the settings."""
EPISODES = 10


def main(peer: str, task: str, seed: int, seconds: float) -> dict[str, object]:
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    goal, every, settings = TASKS[task]
    model = import_module(peer).TQC("MlpPolicy", task, seed=seed, device="cpu", **settings)
    started, curve = psutil.Process().create_time(), []
    while not curve or (curve[-1][2] < goal and curve[-1][0] < seconds):
        model.learn(every, reset_num_timesteps=False)
        paused = time.time()
        score = evaluate_policy(model, make_vec_env(task, EPISODES, seed=10**6), EPISODES)[0]
        curve.append([round(paused - started, 1), model.num_timesteps, round(float(score), 1)])
        started += time.time() - paused
    return {"seconds": curve[-1][0] if curve[-1][2] >= goal else None, "curve": curve}


if __name__ == "__main__":
    name, env_id, number, limit = sys.argv[1:]
    print(json.dumps(main(name, env_id, int(number), float(limit))))
