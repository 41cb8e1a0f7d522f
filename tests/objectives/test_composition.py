"""Critics, traces, several agents and factored actions, against known answers."""

import copy
import itertools
import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.data import Bounded, Categorical, MultiCategorical, MultiOneHot
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import ProbabilisticActor, TanhNormal
from torchrl.objectives import ClipPPOLoss, SACLoss, SoftUpdate, TQCLoss, ValueEstimators
from torchrl.objectives.value import GAE

import torchrl_rqiqn as rq
from tests.helpers import Table, fit, table_actor, transitions
from torchrl_rqiqn.functional.returns import risk_utility
from torchrl_rqiqn.modules.continuous import SquashedNormal

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")
BOX = Bounded(-1, 1, (1,))


def critic_of(keys=("observation", "action"), members=1, **options):
    def network():
        encoder = rq.JoinedEncoder(nn.Identity(), 1, [BOX], [32]) if keys[1:] else nn.Linear(1, 32)
        return rq.ValueNetwork(encoder, rq.FixedQuantileHead(32, 1, [], quantiles=16), keys)

    networks = [network() for _ in range(members)]
    return rq.QuantileCritic(networks, fractions=rq.GridFractions(16), **options)


def stock_policy():
    body = nn.Sequential(nn.Linear(1, 2), NormalParamExtractor())
    module = TensorDictModule(body, ["observation"], ["loc", "scale"])
    options = {"distribution_class": TanhNormal, "spec": BOX, "return_log_prob": True}
    return ProbabilisticActor(module, ["loc", "scale"], **options)


def bandit(action, reward):
    seen, ended = torch.ones_like(action), torch.ones_like(action, dtype=torch.bool)
    after = {"observation": seen, "reward": reward, "done": ended, "terminated": ended}
    return TensorDict(observation=seen, action=action, next=after, batch_size=len(action))


@pytest.mark.parametrize("stock", [SACLoss, TQCLoss, ClipPPOLoss])
def test_a_stock_loss_cannot_collapse_a_critic(stock):
    policy = stock_policy()
    keys = ["observation"] if stock is ClipPPOLoss else ["observation", "action"]
    loss = stock(policy, critic_of(keys, risk=rq.CVaR(0.25)))
    batch = policy(bandit(torch.zeros(8, 1), torch.randn(8, 1))).detach()
    with pytest.raises(TypeError, match="QuantileSACLoss"):
        sum(x for name, x in loss(batch).items() if name.startswith("loss")).backward()


def test_a_frozen_critic_still_teaches_a_policy():
    action = torch.zeros(4, 1, requires_grad=True)
    critic = critic_of().requires_grad_(False)
    critic(bandit(action, action))["state_action_value"].sum().backward()
    assert action.grad.abs().min() > 0


@pytest.mark.parametrize(("risk", "side"), [(rq.Mean(), 1), (rq.CVaR(0.25), -1)])
def test_the_policy_follows_the_critics_risk(risk, side):
    """An action of -1 pays 0 for sure; one of 1 pays N(0.6, 1), whose CVaR is 0.6 - 1.27."""
    policy, critic = stock_policy(), critic_of(members=2, risk=risk)
    loss = rq.QuantileSACLoss(policy, critic, radius=0, alpha_init=0.01)
    updater, optimizer = SoftUpdate(loss, tau=0.1), torch.optim.Adam(loss.parameters(), 0.02)
    for step in range(160):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / 160)
        action = torch.rand(256, 1) * 2 - 1
        losses = loss(bandit(action, (action + 1) / 2 * (0.6 + torch.randn(256, 1))))
        sum(x for name, x in losses.items() if name.startswith("loss")).backward()
        optimizer.step()
        optimizer.zero_grad()
        updater.step()
    boldest = bandit(torch.ones(1, 1), torch.ones(1, 1))
    value = critic(boldest)["state_action_value"].item()
    assert value == pytest.approx(0.6 if side > 0 else -0.67, abs=0.15)
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        assert side * policy(boldest)["action"].item() > 0.7


def test_the_sac_loss_follows_keys_steps_weights_and_copies():
    policy = rq.SquashedPolicy(rq.ValueNetwork(nn.Identity(), rq.ValueHead(1, 2)), BOX)
    loss = rq.QuantileSACLoss(policy, critic_of(members=2), radius=0, fixed_alpha=True)
    loss.make_value_estimator(gamma=0.5).set_keys(reward="pay", priority="surprise")
    for key, weight in loss.target_qvalue_network_params.items(True, True):
        if "head" in key:  # so that every target quantile is 8
            weight.data.fill_(8 * (key[-1] == "bias"))
    batch = bandit(torch.zeros(3, 1), torch.ones(3, 1)).rename_key_(
        ("next", "reward"), ("next", "pay")
    )
    batch["next", "terminated"] = torch.tensor([[True], [False], [False]])
    batch["steps_to_next_obs"] = torch.tensor([1, 1, 3])
    targets = loss.value_estimator.value_estimate(batch, loss.target_qvalue_network_params)
    assert targets[:, 0].tolist() == [1, 5, 2]
    twin = copy.deepcopy(loss)
    sum(x for name, x in twin(batch).items() if name != "alpha" and x.requires_grad).backward()
    assert batch["surprise"].shape == (3, 1)
    assert all(one.grad is not None for one in twin.parameters())
    assert all(one.grad is None for one in loss.parameters())


def test_truncation_cuts_luck_that_critics_agree_on_and_the_lowest_does_not():
    agreed = torch.arange(10.0).view(10, 1).expand(10, 2)
    assert rq.ActorAction(None).pooled(agreed).tolist() == list(range(10))
    assert rq.ActorAction(None, truncation=0.2).pooled(agreed).max() == 7
    assert rq.ActorAction(None).pooled(torch.tensor([[1.0, 0], [2, 3]])).tolist() == [0, 2]


def test_squashed_log_probabilities_are_the_stock_ones_without_the_unit():
    loc, log_scale = torch.randn(5, 2) / 2, torch.randn(5, 2) / 4 - 1
    low, high = torch.tensor([0.0, -500]), torch.tensor([1e-3, 700])
    action, log_prob = SquashedNormal(loc, log_scale, low, high).rsample_and_log_prob()
    unit = (action - low) / (high - low) * 2 - 1
    expected = TanhNormal(loc, log_scale.exp()).log_prob(unit)
    torch.testing.assert_close(log_prob, expected, atol=1e-3, rtol=1e-3)
    in_units = TanhNormal(loc, log_scale.exp(), low=low, high=high).log_prob(action)
    torch.testing.assert_close(
        in_units - expected, torch.full((5,), -math.log(0.3)), atol=1e-2, rtol=0
    )


def state_critic(values, **options):
    network = TensorDictModule(Table(values), ["observation", "tau"], ["quantiles"])
    return rq.QuantileCritic(network, fractions=rq.GridFractions(len(values[0])), **options)


def chain(count, rewards=(1.0, 2.0, 4.0)):
    places = torch.arange(3).expand(count, 3)
    return transitions(places, 0 * places, torch.tensor(rewards), places + 1, places == 2)


CHAIN_VALUES = [[[0.0], [0]], [[10], [20]], [[100], [200]], [[math.nan], [math.nan]]]


@pytest.mark.parametrize("lmbda", [0, 0.25, 1])
def test_lambda_returns_are_the_exact_mixture(lmbda):
    loss = rq.RQIQNLoss(state_critic(CHAIN_VALUES), radius=0)
    loss.make_value_estimator(ValueEstimators.TDLambda, gamma=0.5, lmbda=lmbda)
    first = loss.value_estimator(chain(5000))["value_target"][:, 0]
    one, two = (1 - lmbda) / 2, lmbda * (1 - lmbda) / 2
    # 1 + Z(1) / 2, then 2 + Z(2) / 4, and at last the whole return.
    for value, chance in {6: one, 11: one, 27: two, 52: two, 3: lmbda**2}.items():
        assert (first == value).float().mean() == pytest.approx(chance, abs=0.015)


def test_a_trace_stops_at_a_truncation_and_in_a_shuffled_batch():
    loss = rq.RQIQNLoss(state_critic(CHAIN_VALUES), radius=0)
    estimator = loss.make_value_estimator(ValueEstimators.TD1, gamma=0.5).value_estimator
    steps = chain(1)[0].clone()
    assert estimator(steps[[0, 2, 1]])["value_target"].tolist() == [[6, 11], [4, 4], [52, 102]]
    steps["next", "done"] = torch.tensor([[False], [True], [True]])
    assert estimator(steps)["value_target"][0].tolist() == [27, 52]


def test_lambda_returns_learn_a_chains_binomial():
    critic = state_critic(torch.zeros(4, 8, 1).tolist())
    loss = rq.RQIQNLoss(critic, radius=0)
    loss.make_value_estimator(ValueEstimators.TDLambda, gamma=1, lmbda=0.7)
    coins = list(itertools.product([0.0, 1], repeat=3)) * 8
    fit(loss, SoftUpdate(loss, tau=0.4), chain(64, coins), lr=0.1)
    learned = critic.network.module.values[0, :, 0]
    torch.testing.assert_close(learned, torch.tensor([0.0, 1, 1, 1, 2, 2, 2, 3]), atol=0.1, rtol=0)


def test_under_the_mean_the_advantage_is_torchrls_gae():
    critic, steps = state_critic([*CHAIN_VALUES[:3], [[0], [0]]]), chain(20_000)
    ours = rq.QuantileGAE(value_network=critic, gamma=0.5, lmbda=0.5)(steps.copy())["advantage"]
    theirs = GAE(gamma=0.5, lmbda=0.5, value_network=critic, deactivate_vmap=True)(steps[:1])
    torch.testing.assert_close(ours.mean(0), theirs["advantage"][0], atol=0.8, rtol=0)


@pytest.mark.parametrize("risk", [rq.CVaR(0.25), rq.Wang(-0.5), rq.CPW()])
def test_the_utility_is_the_risk_measures_derivative(risk):
    """Of a uniform return, when a little of its chance moves from 0.9 to 0.1."""
    grid, moved = (torch.arange(200_000).double() + 0.5) / 200_000, 0.002
    tau = risk(grid)
    # Between the two places the distribution function rises by what was moved.
    after = tau - (tau - 0.1).clamp(0, moved) * (tau < 0.9 + moved)
    edges = risk(torch.linspace(0, 1, 129).double())
    low, high = (risk_utility(torch.tensor([x]), edges, edges) for x in (0.1, 0.9))
    assert low - high == pytest.approx(float((after - tau).mean()) / moved, rel=0.02)


@pytest.mark.parametrize("agent_axis", [True, False])
@pytest.mark.parametrize("kind", ["implicit", "c51"])
def test_several_agents_have_the_losses_of_each_alone(kind, agent_axis):
    """Seven rows and three agents, who share the ending and the n-step count."""
    head = rq.CategoricalHead(4, 5, atoms=9) if kind == "c51" else rq.ImplicitQuantileHead(4, 5)

    def loss_for(*group):
        network = rq.ValueNetwork(
            nn.Identity(), head, [(*group, "observation") if group else "observation"]
        )
        options = {
            "fractions": rq.GridFractions(6),
            "action_key": (*group, "action") if group else "action",
        }
        if kind == "c51":
            actor = rq.CategoricalActor(network, Categorical(5), torch.arange(9.0), **options)
            loss = rq.CategoricalLoss(actor, reduction="none")
        else:
            actor = rq.QuantileActor(network, Categorical(5), rq.CVaR(0.5), **options)
            loss = rq.RQIQNLoss(actor, radius=0.3, reduction="none", conservative=1)
        loss.set_keys(reward=(*group, "reward"))
        return loss

    seen, reward, ended = torch.randn(2, 7, 3, 4), torch.randn(7, 3), torch.rand(7, 1) < 0.5
    steps = torch.randint(1, 4, (7,))
    alone = transitions(seen[0], torch.randint(5, (7, 3)), reward, seen[1], ended)
    shape = [7, 3][: 1 + agent_axis]
    now = TensorDict(alone.select("observation", "action").to_dict(), shape)
    later = TensorDict(alone["next"].select("observation", "reward").to_dict(), shape)
    together = TensorDict(agents=now, next={"agents": later, "done": ended}, batch_size=7)
    together["steps_to_next_obs"], alone["steps_to_next_obs"] = steps, steps[:, None].expand(7, 3)
    torch.testing.assert_close(loss_for("agents")(together)["loss"], loss_for()(alone)["loss"])
    assert together["td_error"].shape == (7, 3, 1)


@pytest.mark.parametrize("hold", [1, 5])
def test_each_agent_explores_by_itself(hold):
    key = ("agents", "action")
    explorer = rq.EpsilonGreedy(
        Categorical(4, (3,)), 0, 0.5, 0.5, longest_hold=hold, action_key=key
    )
    with set_exploration_type(ExplorationType.RANDOM):
        for _ in range(20):
            acted = explorer(TensorDict({key: torch.zeros(2000, 3, dtype=torch.int64)}, 2000))
    assert torch.equal(acted["explored"], acted[key] != 0)
    assert acted["explored"].all(1).float().mean() == pytest.approx(0.375**3, abs=0.015)


def test_n_step_sums_each_agents_rewards():
    after = {"pay": torch.tensor([[1.0, 10], [2, 20]])[..., None], "done": torch.zeros(2, 1).bool()}
    batch = TensorDict(next=after, batch_size=2)
    first = rq.NStep(2, 0.5, reward_key="pay")(batch)["next", "pay"]
    assert first.tolist() == [[[2], [20]]]


@pytest.mark.parametrize("kind", [MultiCategorical, MultiOneHot])
@pytest.mark.parametrize("rule", [rq.Greedy(), rq.Greedy(double=True)])
def test_a_factored_head_equals_a_table_of_all_combinations(kind, rule):
    parts, spec = torch.randn(4, 6, 5), kind([2, 3])
    joint = ((parts[..., :2, None] + parts[..., None, 2:]) / 2).flatten(-2)
    network = TensorDictModule(Table(parts), ["observation", "tau"], ["quantiles"])
    factored = rq.QuantileActor(network, spec, rq.CVaR(0.5), rq.GridFractions(6))
    numbers, states = torch.randint(6, (9,)), torch.randint(4, (2, 9))
    whole = transitions(states[0], numbers, torch.randn(9), states[1])
    split = whole.clone().set(
        "action", factored.codec.encode(torch.stack([numbers // 3, numbers % 3], 1))
    )
    mask = torch.tensor([True, True, False, True, True]).expand(9, 5)
    split["next", "action_mask"], whole["next", "action_mask"] = mask, mask[:, 2:].repeat(1, 2)
    losses = [
        rq.RQIQNLoss(actor, radius=0.1, target_rule=rule, reduction="none")(batch)["loss"]
        for actor, batch in ((factored, split), (table_actor(joint, risk=rq.CVaR(0.5)), whole))
    ]
    torch.testing.assert_close(*losses)
    with set_exploration_type(ExplorationType.RANDOM):
        action = rq.EpsilonGreedy(spec, 0, 1, 1, longest_hold=3)(factored(split["next"]))["action"]
    assert spec.is_in(action)
    assert factored.codec.decode(action)[:, 1].min() == 1
