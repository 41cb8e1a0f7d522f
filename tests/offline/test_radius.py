"""The measured radius, each sample's own, and the prior."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.objectives import HardUpdate

import torchrl_rqiqn as rq
from tests.helpers import fit, gym_run, stop_at, table_actor, transitions
from torchrl_rqiqn.configs.schema import OptimizerConfig
from torchrl_rqiqn.functional.returns import off_policy_returns
from torchrl_rqiqn.modules import mlp
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.training.optimizer import OptimizerStep

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")


def test_each_samples_radius_gives_the_loss_of_that_radius():
    actor, states = table_actor(torch.randn(3, 5, 2)), torch.arange(3)
    batch = transitions(states, [0, 1, 0], 1.0, states.flip(0))
    radii = torch.tensor([0.0, 0.7, 3.0])
    alone = [rq.RQIQNLoss(actor, radius=float(r), reduction="none")(batch)["loss"] for r in radii]
    loss = rq.RQIQNLoss(actor, radius=9, reduction="none")
    loss.set_keys(radius=("own", "radius"))
    found = loss(batch.set(("own", "radius"), radii))["loss"]
    torch.testing.assert_close(found, torch.stack(alone).diagonal())


@pytest.mark.parametrize("length", [1, 2, 7, 11])
def test_off_policy_returns_follow_their_recursion(length):
    values, targets = torch.randn(3, length, 1), torch.randn(3, length, 5)
    ends, expected = torch.rand(3, length, 1) < 0.3, targets.clone()
    for step in reversed(range(length - 1)):
        later = expected[:, step + 1] - values[:, step + 1]
        followed = targets[:, step].mean(-1, keepdim=True) + 0.9 * later
        expected[:, step] = torch.where(ends[:, step], targets[:, step], followed)
    torch.testing.assert_close(off_policy_returns(values, targets, ends, 0.9), expected)


def test_a_logged_mistake_does_not_count_against_the_policy():
    # The log's second action is worth 1 and paid 1.5, where the policy's is worth 5.
    values, targets = torch.tensor([[5.0], [1.0]]), torch.tensor([[5.0], [1.5]])
    returns = off_policy_returns(values, targets, torch.zeros(2, 1, dtype=torch.bool), 1.0)
    assert returns.view(-1).tolist() == [5.5, 1.5]


def noise(count, unit):
    seen = torch.randn(count, 8)
    return transitions(seen, [0] * count, unit * torch.randn(count), seen, True)


@pytest.mark.parametrize(("unit", "measured"), [(1, False), (1e-3, True), (1e3, True)])
def test_the_measured_radius_restores_the_tail_of_a_network_that_memorises(unit, measured):
    network = rq.ValueNetwork(
        mlp(8, [64]), rq.ImplicitQuantileHead(64, 1, [], cosines=4, scale=unit)
    )
    actor = rq.QuantileActor(network, table_actor([[[0.0]]]).spec["action"], fractions=8)
    loss, known, held_out = rq.RQIQNLoss(actor, radius=0), noise(40, unit), noise(400, unit)
    optimizer, radius = torch.optim.Adam(loss.parameters(), 0.01), rq.MeasuredRadius(loss)
    for step in range(300):
        loss(known)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        if measured and step % 3 == 0:
            radius.step(held_out)
    new = noise(4000, unit)
    share = (
        (new["next", "reward"] < actor.quantiles(new, torch.tensor([0.05]))[:, 0]).float().mean()
    )
    assert 0.02 < share < 0.1 if measured else share > 0.25


def test_a_tail_that_is_wide_enough_takes_the_radius_to_zero():
    loss = rq.RQIQNLoss(table_actor([[[-9.0], [9.0]]]), radius=0.05)
    states = torch.zeros(50, dtype=torch.int64)
    assert rq.MeasuredRadius(loss).step(transitions(states, states, 2.0, states, True)) == 0
    assert loss.radius == 0


def test_a_schedule_cannot_also_be_measured():
    with pytest.raises(ValueError, match="radius=0"):
        rq.MeasuredRadius(rq.RQIQNLoss(table_actor([[[0.0]]]), radius=rq.RadiusSchedule.over(9)))


@pytest.mark.parametrize("prior", [False, True])
def test_the_prior_avoids_a_rare_action_and_leaves_the_quantiles_true_where_cql_does_not(prior):
    logits = TensorDictModule(nn.Embedding(1, 2), ["observation"], ["logits"])
    options = {"prior": rq.BehaviourPrior(logits, 1.0)} if prior else {}
    actor, states = table_actor(torch.zeros(1, 2, 2), **options), torch.zeros(20, dtype=torch.int64)
    action = (torch.arange(20) == 0).long()
    loss = rq.RQIQNLoss(actor, radius=0, conservative=0.0 if prior else 20.0)
    updater = HardUpdate(loss, value_network_update_interval=1)
    fit(loss, updater, transitions(states, action, 1.0 + action, states, True), lr=0.1)
    acted = actor(TensorDict(observation=states[:1], batch_size=[1]))
    assert acted["action"] == 0
    assert torch.allclose(acted["action_value"], torch.tensor([[1.0, 2]]), atol=0.05) == prior


def test_a_prior_that_mispredicts_held_out_actions_loses_its_trust():
    sure = TensorDictModule(nn.Embedding.from_pretrained(9 * torch.eye(2)), ["observation"], ["x"])
    actor = table_actor(torch.zeros(2, 2, 2), prior=rq.BehaviourPrior(sure, 1.0))
    loss, states = rq.RQIQNLoss(actor, radius=0), torch.tensor([0, 0, 1, 1])
    for actions, trust in ((states, 1.0), ([0, 1, 0, 1], 0.8)):
        loss.temper_prior(transitions(states, actions, 0.0, states))
        assert float(actor.prior.trust) == pytest.approx(trust)


def test_online_the_radius_is_measured_logged_and_resumed(tmp_path):
    words = "GlobalDice", "agent.radius.measured=true", "schedule.update_every=4"
    gym_run("whole", *words)
    stop_at(200, lambda: gym_run("parts", *words))
    logged = {}
    resumed = rq.resume("parts", callbacks=[lambda _, metrics: logged.update(metrics)])
    assert resumed["settled"] == RunFolder("whole").read_summary()["settled"]
    assert logged["train/radius"] > 0 < logged["train/below_0.05"]


def test_weight_decay_shrinks_weights_and_spares_a_temperature():
    weight, temperature = nn.Parameter(torch.ones(2)), nn.Parameter(torch.tensor(-3.0))

    def loss(batch):
        return {"loss": 0 * (weight.sum() + temperature)}

    step = OptimizerStep(loss, [weight, temperature], OptimizerConfig(0.1, weight_decay=5), False)
    step.step({"td_error": None})
    assert (weight.tolist(), temperature.item()) == ([0.5, 0.5], -3)
