"""A peer's whole run, as its user would write it: python whole_peer.py PEER AGENT TASK

TASK is "equal", for the work that every library gets, or one of rl-baselines3-zoo's tuned
recipes. It runs in the peers' own environment, and prints the mean test return.
"""

import sys
from importlib import import_module

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

NAMES = (
    *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma"),
    *("target_update_interval", "train_freq", "gradient_steps"),
    *("exploration_fraction", "exploration_final_eps"),
)
SETTINGS = {
    "equal": (1e-4, 64, 100_000, 1000, 0.99, 1000, 16, 64, 0.25, 0.03),
    "MountainCar-v0": (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    "Acrobot-v1": (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "LunarLander-v3": (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),  # its DQN's
}


def main(peer: str, agent: str, task: str) -> float:
    equal = task == "equal"
    env_id, envs, width, quantiles = ("CartPole-v1", 16, 128, 32) if equal else (task, 1, 256, 25)
    network = {"net_arch": [width] * 2} | ({"n_quantiles": quantiles} if agent == "QRDQN" else {})
    settings = dict(zip(NAMES, SETTINGS[task], strict=True))
    model = getattr(import_module(peer), agent)(
        "MlpPolicy", make_vec_env(env_id, envs, seed=0), **settings, policy_kwargs=network, seed=0
    )
    model.learn(120_000 if task == "MountainCar-v0" else 100_000)
    tests = make_vec_env(env_id, 1 if equal else 20, seed=10**6)
    return evaluate_policy(model, tests, 1 if equal else 100)[0]


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
