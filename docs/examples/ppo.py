"""TorchRL's own ClipPPOLoss, with advantages from a quantile critic under a risk measure."""

from collections.abc import Callable

import gymnasium
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.modules import MLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators

import torchrl_rqiqn as rq
from torchrl_rqiqn.functional import RiskMeasure
from torchrl_rqiqn.modules import mlp


def main(
    make: Callable[[], gymnasium.Env] = lambda: gymnasium.make("CartPole-v1"),
    risk: RiskMeasure | None = None,
    frames: int = 16_384,
    seed: int = 0,
) -> dict[str, float]:
    torch.manual_seed(seed)
    env = rq.GymBatch(make, 32, seed)
    size, actions = env.observation_spec["observation"].shape[-1], env.action_spec.n
    logits = TensorDictModule(MLP(size, actions, num_cells=[64, 64]), ["observation"], ["logits"])
    policy = ProbabilisticActor(
        logits, ["logits"], distribution_class=torch.distributions.Categorical, return_log_prob=True
    )
    # A network that reads no action makes it a critic of states.
    head = rq.ImplicitQuantileHead(64, actions=1, hidden=[], scale=10)
    critic = rq.QuantileCritic(rq.ValueNetwork(mlp(size, [64, 64], True), head), risk, fractions=16)
    critic_loss = rq.RQIQNLoss(critic, radius=0, delay_value=False)
    critic_loss.make_value_estimator(ValueEstimators.GAE, gamma=0.98, lmbda=0.9)
    policy_loss = ClipPPOLoss(policy, None, normalize_advantage=True, entropy_bonus=False)
    optimizer = torch.optim.Adam([*policy.parameters(), *critic.parameters()], lr=2e-3)

    for batch in Collector(env, policy, frames_per_batch=1024, total_frames=frames):
        steps = critic_loss.value_estimator(batch).reshape(-1)  # writes "advantage"
        for _ in range(5):
            for rows in torch.randperm(len(steps)).split(256):
                sample = steps[rows]
                (policy_loss(sample)["loss_objective"] + critic_loss(sample)["loss"]).backward()
                optimizer.step()
                optimizer.zero_grad()

    return rq.evaluate_policy(policy, env, episodes=32)


if __name__ == "__main__":
    print(main()["return"])
