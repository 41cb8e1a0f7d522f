"""Faults that RL libraries have had, tested on every agent that they apply to."""

import copy

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.data import Bounded, Categorical, Composite, MultiStep, Unbounded
from torchrl.objectives import SoftUpdate

import torchrl_rqiqn as rq
from tests.helpers import AGENTS, DISTRIBUTIONAL, fit, make_agent, needs_cuda, transitions
from torchrl_rqiqn.data import n_step_transitions
from torchrl_rqiqn.objectives.bellman import backup

every_agent = pytest.mark.parametrize("agent", AGENTS)


def tabular(agent, states, actions, **options):
    return make_agent(agent, nn.Embedding(states, 16), 16, actions, **options)


def values(actor, states, **entries):
    return actor(TensorDict(observation=states, **entries, batch_size=len(states)))["action_value"]


def random_batch(*shape, observe=lambda *shape: torch.randn(*shape, 5)):
    action, ended = torch.randint(3, shape), torch.rand(shape) < 0.3
    return transitions(observe(*shape), action, torch.randn(shape), observe(*shape), ended)


@pytest.mark.parametrize("agent", DISTRIBUTIONAL)
def test_the_mean_takes_the_gamble_and_cvar_does_not(agent):
    actor, loss, updater = tabular(agent, 1, 2)
    fit(loss, updater, transitions([0] * 4, [0, 0, 1, 1], [1, 1, 0, 4], [0] * 4, True))
    state = TensorDict(observation=[0], batch_size=[1])
    assert actor(state)["action"] == 1
    actor.risk = rq.CVaR(0.25)
    assert actor(state)["action"] == 0


@every_agent
@pytest.mark.parametrize(
    ("terminated", "expected"), [(True, [1.75, 1.5, 1]), (False, [2.75, 3.5, 5])]
)
def test_three_step_values(agent, terminated, expected):
    episode = transitions([0, 1, 2], [0] * 3, 1, [1, 2, 3], [False, False, terminated])
    episode["next", "done"] = torch.tensor([[False], [False], [True]])
    worth_eight = transitions([3], [0], 8, [0], True)
    batch = torch.cat([n_step_transitions(part, 3, 0.5) for part in (episode, worth_eight)])
    actor, loss, updater = tabular(agent, 4, 1)
    fit(loss, updater, batch, steps=250)
    assert values(actor, [0, 1, 2]).flatten().tolist() == pytest.approx(expected, abs=0.08)


@every_agent
def test_a_masked_action_is_not_bootstrapped(agent):
    batch = transitions([0, 1, 1], [0, 0, 1], [0, 2, 8], [1, 0, 0], [False, True, True])
    batch["action_mask"] = torch.ones(3, 2, dtype=torch.bool)
    batch["next", "action_mask"] = torch.tensor([[True, False], [False, False], [False, False]])
    actor, loss, updater = tabular(agent, 2, 2, masked=True)
    fit(loss, updater, batch, steps=250)
    learned = values(actor, [0], action_mask=torch.ones(1, 2, dtype=torch.bool))
    assert learned[0, 0].item() == pytest.approx(0.5 * 2, abs=0.08)


@every_agent
def test_a_two_axis_batch_equals_its_rows(agent):
    _, loss, _ = make_agent(agent, nn.Linear(5, 8), 8, 3)
    batch = random_batch(4, 5)
    flat = batch.reshape(-1).clone()
    torch.testing.assert_close(loss(batch)["loss"], loss(flat)["loss"])
    assert batch["td_error"].shape == (4, 5, 1)
    torch.testing.assert_close(batch["td_error"].view(20, 1), flat["td_error"])


@every_agent
def test_each_weight_meets_its_own_sample(agent):
    _, loss, _ = make_agent(agent, nn.Linear(5, 8), 8, 3)
    batch = random_batch(2).set("priority_weight", torch.tensor([1, 0.5]))
    weighted = loss(batch)["loss"]
    first, second = batch["td_error"].flatten()
    torch.testing.assert_close(weighted, (first + 0.5 * second) / 1.5)


@every_agent
@pytest.mark.parametrize("kind", ["float64", "frames", "dict", "lazy"])
def test_every_kind_of_observation_trains(agent, kind):
    spec = {
        "float64": Unbounded(5, dtype=torch.float64),
        "frames": Bounded(0, 255, (2, 8, 8), dtype=torch.uint8),
        "dict": Composite(cell=Categorical(4), speed=Unbounded(3)),
        "lazy": Unbounded(5),
    }[kind]
    encoder = rq.ObservationEncoder(Composite(observation=spec), [16])
    keys = encoder.in_keys
    _, loss, updater = make_agent(
        agent, nn.LazyLinear(16) if kind == "lazy" else encoder, 16, 3, 0.1, keys
    )
    first, last = fit(loss, updater, random_batch(8, observe=lambda n: spec.rand([n])), 60, 0.01)
    assert last < 0.5 * first


@every_agent
def test_batch_norm_follows_into_the_target_and_rests_in_evaluation(agent):
    norm = nn.BatchNorm1d(5)
    actor, loss, updater = make_agent(agent, norm, 5, 3)
    batch = random_batch(32, observe=lambda n: torch.randn(n, 5) + 3)
    fit(loss, updater, batch, steps=40)
    assert (norm.running_mean > 2).all()
    target = loss.target_value_network_params.items(True, True)
    torch.testing.assert_close(
        next(v for k, v in target if k[-1] == "running_mean"), norm.running_mean
    )
    before = norm.running_mean.clone()
    actor(random_batch(1))
    loss.eval()
    actor(random_batch(4))
    loss(random_batch(4))
    assert torch.equal(norm.running_mean, before)


@every_agent
def test_copies_and_casts_keep_the_network_tied(agent):
    _, original, _ = make_agent(agent, nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 8)), 8, 3)
    kept = [parameter.clone() for parameter in original.parameters()]
    loss = copy.deepcopy(original).double()
    assert set(loss.parameters()) == set(loss.value_network.parameters())
    batch = random_batch(8, observe=lambda n: torch.randn(n, 5, dtype=torch.float64))
    first, last = fit(loss, SoftUpdate(loss, tau=0.1), batch, steps=40)
    assert last < first
    assert loss(batch)["loss"].dtype == torch.float64
    assert all(map(torch.equal, kept, original.parameters(), strict=True))


@needs_cuda
@every_agent
def test_cuda_gives_the_same_loss(agent):
    _, loss, _ = make_agent(agent, nn.Linear(5, 8), 8, 3)
    batch = random_batch(16)
    expected = loss(batch.copy())["loss"]
    torch.testing.assert_close(
        loss.cuda()(batch.cuda())["loss"].cpu(), expected, rtol=1e-3, atol=1e-3
    )


class Restless(nn.Module):
    """Reads its mode as users' modules do, and counts its calls in training."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.utils.spectral_norm(nn.Linear(5, 8)), nn.RReLU())
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, observation):
        self.calls += self.training
        return nn.functional.dropout(self.layers(observation), 0.5, self.training)


@every_agent
def test_acting_is_deterministic_and_only_the_online_pass_changes_state(agent):
    actor, loss, _ = make_agent(agent, encoder := Restless(), 8, 3)
    batch, before = random_batch(9), copy.deepcopy(actor.state_dict())
    first, second = (values(actor, batch["observation"]) for _ in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(actor.state_dict(), before, rtol=0, atol=0)
    loss.train()(batch)
    assert encoder.calls == 1


@every_agent
def test_batches_of_torchrls_multi_step_give_the_same_loss(agent):
    loss, batch, found = make_agent(agent, nn.Linear(5, 8), 8, 3)[1], random_batch(2, 6), []
    loss.make_value_estimator(gamma=0.5)
    for steps in (MultiStep(0.5, 3)(batch), n_step_transitions(batch, 3, 0.5)):
        torch.manual_seed(0)
        found.append(loss(steps)["loss"].item())
    assert found[0] == pytest.approx(found[1])


@every_agent
def test_make_value_estimator_sets_the_discount(agent):
    encoder, batch = nn.Linear(5, 8), random_batch(16)
    losses = []
    for gamma in (0.5, 0.9):
        torch.manual_seed(0)
        losses.append(make_agent(agent, encoder, 8, 3, gamma)[1])
    expected = losses[1](batch)["loss"]
    assert losses[0](batch)["loss"] != expected
    losses[0].make_value_estimator(gamma=0.9)
    assert losses[0](batch)["loss"] == expected


@every_agent
def test_autocast_rounds_neither_the_outputs_nor_the_discount(agent):
    # With no hidden layer, all that is left to round is the part that must stay in float32.
    actor = make_agent(agent, nn.Identity(), 5, 3)[0]
    head = next(part for part in actor.modules() if isinstance(part, rq.ValueHead))
    head.layers = nn.Sequential(nn.Linear(5, head.layers[-1].out_features))
    features, batch = torch.randn(7, 5), random_batch(7)
    expected = head.values(features)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(head.values(features), expected)
        ones = torch.ones(7, 1, dtype=torch.bfloat16)
        future = (
            backup(batch, rq.RQIQNLoss.default_keys(), torch.tensor(0.997), ones)
            - batch["next", "reward"]
        )
    assert future.max().item() == pytest.approx(0.997, abs=1e-6)
