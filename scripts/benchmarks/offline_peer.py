"""d3rlpy's discrete CQL with its IQN head: FOLDER GAMMA UPDATES ACTIONS SEED.

It reads FOLDER/steps.pt and writes FOLDER/weights.pt. Run it in an environment of its own.
"""

import sys
from pathlib import Path

import d3rlpy
import torch

folder, gamma, (updates, actions, seed) = (
    Path(sys.argv[1]),
    float(sys.argv[2]),
    map(int, sys.argv[3:]),
)
torch.set_num_threads(1)
d3rlpy.seed(seed)
seen, action, reward, terminated, done = (x.numpy() for x in torch.load(folder / "steps.pt"))
data = d3rlpy.dataset.MDPDataset(
    seen, action, reward, terminated, done & ~terminated, action_size=actions
)
scaler = d3rlpy.preprocessing.StandardObservationScaler(seen.mean(0), seen.std(0), eps=1e-3)
agent = d3rlpy.algos.DiscreteCQLConfig(
    learning_rate=1e-3,
    batch_size=128,
    gamma=gamma,
    target_update_interval=25,
    observation_scaler=scaler,
    encoder_factory=d3rlpy.models.VectorEncoderFactory([96, 96]),
    q_func_factory=d3rlpy.models.IQNQFunctionFactory(
        n_quantiles=8, n_greedy_quantiles=8, embed_size=32
    ),
).create()
agent.fit(
    data, updates, updates, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False
)
scales = {"mean": torch.tensor(seen.mean(0)), "std": torch.tensor(seen.std(0)) + 1e-3}
torch.save(dict(agent.impl.q_function[0].state_dict()) | scales, folder / "weights.pt")
