"""A policy's episodes as a Minari dataset."""

from collections.abc import Iterator
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase, TensorDictSequential
from torchrl.envs import ExplorationType, set_exploration_type

from torchrl_rqiqn._checks import within
from torchrl_rqiqn._seeding import derive_seed, own_randomness
from torchrl_rqiqn.configs.schema import MAX_EPISODES
from torchrl_rqiqn.data.datasets import write_dataset
from torchrl_rqiqn.data.episodes import play
from torchrl_rqiqn.envs.gym_spaces import leaves
from torchrl_rqiqn.modules import EpsilonGreedy
from torchrl_rqiqn.tasks import Split, Task


class _AlwaysExploring(EpsilonGreedy):
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        with set_exploration_type(ExplorationType.RANDOM):
            return super().forward(tensordict)


def record(
    task: Task,
    policy: TensorDictModuleBase,
    dataset: str,
    episodes: int = 100,
    epsilon: float = 0.0,
    seed: int = 0,
) -> Any:
    """Plays new episodes of a task from :func:`load_run`, and returns their ``MinariDataset``.

    Args:
        dataset: a Minari id that is not in use, such as ``"boat/noisy-v0"``.
        epsilon: the chance of a random action. What is never tried cannot be learned about.
    """
    within(1, MAX_EPISODES, episodes=episodes)
    explorer = _AlwaysExploring(task.action_spec, 0, epsilon, epsilon)
    acting = TensorDictSequential(policy, explorer)
    with own_randomness(derive_seed(Split.RECORDED, seed)):
        env, settings = task.for_gymnasium()
        keys = [leaf.key for leaf in leaves(env.observation_space)]
        keys += ["action_mask"] * task.has_masks

        def batches() -> Iterator[list[TensorDictBase]]:
            for batch in task.with_seed(seed).batches(Split.RECORDED, episodes):
                steps = play(batch, acting, [*keys, *(("next", key) for key in keys)])
                yield [one[one["alive"]] for one in steps.unbind(0)]

        about = f"Played by {task.config.agent.name}, with epsilon {epsilon:g} and seed {seed}."
        most_joint = 0 if task.actions.shape else task.actions.count  # as the policy has them
        with env:
            return write_dataset(dataset, env, batches(), about, settings, most_joint)
