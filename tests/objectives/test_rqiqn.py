import math
import warnings

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import Categorical, OneHot
from torchrl.modules import DistributionalQValueActor, GRUModule, QValueActor
from torchrl.objectives import DistributionalDQNLoss, SoftUpdate, ValueEstimators

import torchrl_rqiqn as rq
from tests.helpers import fit, make_agent, table_actor, transitions
from torchrl_rqiqn.data import n_step_transitions
from torchrl_rqiqn.functional import wasserstein_correction

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")

# State 1: action 0 is [0, 10], action 1 is [6, 6], and action 2 is [-4, 20], the best on average.
VALUES = [[[0, 0, 0], [0, 0, 0]], [[0, 6, -4], [10, 6, 20]]]
STEP = transitions([0], [0], 0, [1])


def targets(actor, batch=STEP, **options):
    estimator = rq.QuantileTDEstimator(value_network=actor, gamma=1, **options)
    return estimator(batch.copy())["value_target"][0].tolist()


def test_all_targets_come_from_one_action():
    assert targets(table_actor(torch.tensor(VALUES)[..., :2])) == [6, 6]


@pytest.mark.parametrize("reuse", [False, True])
def test_the_risk_measure_picks_the_next_action_but_leaves_its_targets_whole(reuse):
    rule = rq.Greedy(reuse_targets=reuse)
    assert targets(table_actor(VALUES), rule=rule) == [-4, 20]
    assert targets(table_actor(torch.tensor(VALUES)[..., ::2], risk=rq.CVaR(0.5)), rule=rule) == [
        0,
        10,
    ]


def test_adaptive_cvar_reads_the_next_states_level():
    batch = STEP.copy().update({"risk_level": [[1.0]], ("next", "risk_level"): [[0.5]]})
    assert targets(table_actor(VALUES, risk=rq.AdaptiveCVaR()), batch) == [6, 6]


@pytest.mark.parametrize(("double", "expected"), [(False, [-4, 20]), (True, [0, 10])])
def test_double_q_picks_online_and_values_by_the_target(double, expected):
    actor = table_actor(VALUES)
    loss = rq.RQIQNLoss(actor, radius=0, double_dqn=double).make_value_estimator(gamma=1)
    actor.network.module.values.data[1, :, 0] = 99
    estimate = loss.value_estimator.value_estimate(STEP, loss.target_value_network_params)
    assert estimate[0].tolist() == expected


def test_munchausen_targets():
    actor = table_actor([[[0, math.log(3)]], [[1, 1]]])
    rule = rq.Munchausen(temperature=1, weight=0.5, floor=-9)
    # The action had probability 1/4; the next state is worth 1 plus the entropy of a fair coin.
    assert targets(actor, rule=rule) == pytest.approx([0.5 * math.log(0.25) + 1 + math.log(2)])
    masked = STEP.copy().set(("next", "action_mask"), torch.tensor([[False, True]]))
    assert targets(actor, masked, rule=rq.Munchausen(weight=0)) == [1]


def test_an_actors_action_with_entropy():
    network = TensorDictModule(
        lambda action, tau: (action + tau).unsqueeze(-1), ["action", "tau"], ["quantiles"]
    )
    critic = rq.QuantileCritic(network, fractions=rq.GridFractions(2))
    policy = TensorDictModule(
        lambda state: (5.0 * state[:, None], -2.0 * state),
        ["observation"],
        ["action", "action_log_prob"],
    )
    assert targets(critic, rule=rq.ActorAction(policy, entropy=0.5)) == [6.25, 6.75]


def test_a_terminal_states_value_is_never_read():
    actor = table_actor([[[0.0]], [[math.nan]]])
    assert targets(actor, transitions([0], [0], 3, [1], True)) == [3]


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("value_scaled", [False, True])
def test_equals_a_plain_loop_when_every_size_differs(narrow, value_scaled):
    table, size = torch.randn(13, 11 * 9 * 4, 5), 7
    actor = table_actor(table)
    actor.fractions = rq.GridFractions(4)
    state, after, action = (
        torch.randint(13, (size,)),
        torch.randint(13, (size,)),
        torch.randint(5, (size,)),
    )
    reward = torch.randn(size)
    fractions = {"fractions": rq.GridFractions(9), "target_fractions": rq.GridFractions(11)}
    loss = rq.RQIQNLoss(
        actor, radius=0.3, narrow=narrow, value_scaled=value_scaled, reduction="none", **fractions
    ).make_value_estimator(gamma=0.9)

    def quantiles(row, count):
        tau = rq.GridFractions(count).grid(table)
        return actor.network.module(row, tau).detach(), tau

    expected = torch.zeros(size)
    for b in range(size):
        best = quantiles(after[b], 4)[0].mean(0).argmax()
        predicted, taus = quantiles(state[b], 9)
        radius = 0.3 * (predicted[:, action[b]].mean().abs() if value_scaled else 1)
        for value, tau in zip(predicted[:, action[b]], taus, strict=True):
            delta = wasserstein_correction(tau, radius) * (-1 if narrow else 1)
            for future in quantiles(after[b], 11)[0][:, best]:
                error = reward[b] + 0.9 * future + delta - value
                expected[b] += error * (tau - float(error < 0)) / 11
    torch.testing.assert_close(loss(transitions(state, action, reward, after))["loss"], expected)


@pytest.mark.parametrize(("narrow", "expected"), [(False, [4, 6]), (True, [6, 4])])
def test_the_default_sign_widens(narrow, expected):
    actor = table_actor([[[5], [5]]])
    loss = rq.RQIQNLoss(actor, radius=2, p=math.inf, narrow=narrow)
    fit(loss, SoftUpdate(loss, tau=0.1), transitions([0], [0], 5, [0], True), lr=0.05)
    assert actor.network.module.values.flatten().tolist() == pytest.approx(expected, abs=0.01)


def test_weights_divide_by_their_sum():
    # Errors of 4 and 8 at the median are losses of 2 and 4.
    batch = transitions([0, 0], [0, 0], [4, 8], [0, 0], True, priority_weight=[1, 0.5])
    loss = rq.RQIQNLoss(table_actor([[[0]]]), radius=0)
    assert loss(batch)["loss"].item() == pytest.approx(2.667, abs=1e-3)
    assert batch["td_error"].tolist() == [[2], [4]]


def test_the_conservative_penalty_is_in_the_loss_but_not_the_priority():
    batch = transitions([0], [0], 0, [0], True)
    loss = rq.RQIQNLoss(table_actor([[[0, 0]]]), radius=0, conservative=3)
    assert loss(batch)["loss"].item() == pytest.approx(3 * math.log(2))
    assert batch["td_error"] == 0


def test_nested_keys_and_dispatch():
    loss = rq.RQIQNLoss(table_actor(VALUES), radius=1)
    expected = loss(STEP.copy())["loss"]
    assert loss.out_keys == ["loss", "radius"]
    named = {key if isinstance(key, str) else "_".join(key): STEP[key] for key in loss.in_keys}
    assert loss(**named)[0] == expected

    keys = {name: ("boat", name) for name in ("action", "reward", "done", "terminated", "priority")}
    loss.set_keys(**keys)
    loss.make_value_estimator(gamma=0.99)
    batch = STEP.clone().rename_key_("action", keys["action"])
    for name in ("reward", "done", "terminated"):
        batch.rename_key_(("next", name), ("next", "boat", name))
    assert set(loss.in_keys) == set(batch.keys(True, True))
    assert loss(batch)["loss"] == expected
    assert batch["boat", "priority"] == expected


def test_one_hot_and_column_actions():
    plain = table_actor(VALUES)
    hot = rq.QuantileActor(plain.network, OneHot(3), fractions=plain.fractions)
    batch = transitions([1], [2], 0, [1])
    expected = rq.RQIQNLoss(plain, radius=1)(batch.copy())["loss"]
    assert rq.RQIQNLoss(plain, radius=1)(batch.copy().set("action", [[2]]))["loss"] == expected
    assert rq.RQIQNLoss(hot, radius=1)(batch.copy().set("action", [[0, 0, 1]]))["loss"] == expected


def test_the_radius_advances_saves_and_is_missed_if_it_does_not():
    def make():
        return rq.RQIQNLoss(table_actor(VALUES), radius=rq.RadiusSchedule.over(100, initial=2))

    loss, other = make(), make()
    loss.set_frames(20)
    other.load_state_dict(loss.state_dict())
    assert other(STEP.copy())["radius"] == 1
    with pytest.warns(UserWarning, match="set_frames"):
        [other(STEP.copy()) for _ in range(200)]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the radius")
        [loss(STEP.copy()) for _ in range(200)]


@pytest.mark.parametrize(
    ("kind", "message"),
    [(ValueEstimators.GAE, "does not read the action"), (ValueEstimators.VTrace, "VTrace")],
)
def test_estimators_that_do_not_fit_an_actor_are_refused(kind, message):
    with pytest.raises((NotImplementedError, ValueError), match=message):
        rq.RQIQNLoss(table_actor(VALUES), radius=0).make_value_estimator(kind)


def test_another_gamma_in_the_n_step_rewards_is_refused():
    with pytest.raises(ValueError, match=r"gamma=0\.9,"):
        rq.RQIQNLoss(table_actor(VALUES), radius=0)(n_step_transitions(STEP, 3, 0.9))


def test_noisy_layers_learn_their_noise():
    network = rq.ValueNetwork(nn.Embedding(2, 4), rq.ImplicitQuantileHead(4, 3, noisy=True))
    loss = rq.RQIQNLoss(rq.QuantileActor(network, Categorical(3)), radius=0)
    loss(STEP.copy())["loss"].backward()
    assert network.head.layers[-1].weight_sigma.grad.abs().sum() > 0


def test_categorical_loss_equals_torchrls_where_that_runs():
    actor, ours, _ = make_agent("rainbow", nn.Embedding(4, 8), 8, 3)
    network = actor.network
    layers = nn.Sequential(network.encoder, network.head)
    logits = TensorDictModule(
        lambda state: layers(state).transpose(-1, -2), ["observation"], ["action_value"]
    )
    stock = DistributionalDQNLoss(
        DistributionalQValueActor(logits, actor.support, spec=Categorical(3)), gamma=0.5
    )
    states = torch.randint(4, (2, 20))
    batch = transitions(states[0], torch.randint(3, (20,)), torch.randn(20), states[1])
    torch.testing.assert_close(ours(batch.copy())["loss"], stock(batch.copy())["loss"])
    with pytest.raises((RuntimeError, AttributeError)):
        stock(batch.reshape(4, 5))


def test_slices_do_not_leak_hidden_state_into_each_other():
    gru = GRUModule(input_size=2, hidden_size=4, in_key="observation", out_key="embedding")
    head = rq.ValueNetwork(nn.Identity(), rq.ImplicitQuantileHead(4, 2), ["embedding"])
    actor = rq.QuantileActor(
        TensorDictSequential(gru, head), Categorical(2), fractions=rq.GridFractions(4)
    )
    loss = rq.RQIQNLoss(actor, radius=0, reduction="none")
    batch = transitions(torch.randn(6, 2), [0] * 6, 0, torch.randn(6, 2))
    memory = TensorDict(
        recurrent_state=torch.randn(6, 1, 4), is_init=torch.zeros(6, 1).bool(), batch_size=6
    )
    batch.update(memory.clone())["next"].update(memory)
    batch["is_init"][[0, 3]] = True
    torch.testing.assert_close(loss(batch.clone())["loss"][3:], loss(batch[3:].clone())["loss"])


def test_an_assigned_rule_and_target_fractions_take_effect():
    actor = table_actor([[[0, 0]] * 2, [[0, 6], [10, 6]]])
    loss, batch = rq.RQIQNLoss(actor, radius=0, delay_value=False), transitions([0], [0], 0, [1])
    given = rq.RQIQNLoss(
        actor,
        radius=0,
        delay_value=False,
        target_rule=rq.Munchausen(temperature=5),
        target_fractions=rq.GridFractions(1),
    )
    usual = loss(batch)["loss"]
    loss.target_rule, loss.target_fractions = given.target_rule, given.target_fractions
    loss.make_value_estimator(gamma=0.99)
    assert loss(batch)["loss"] == given(batch)["loss"] != usual


def test_each_step_of_swapping_from_dqnloss_says_what_to_write():
    spec, mlp = Categorical(2), torch.nn.Linear(4, 2)
    head, state = rq.ImplicitQuantileHead(8, 2), TensorDict(observation=torch.ones(4))
    actor = rq.QuantileActor(rq.ValueNetwork(mlp, head), spec)
    for attempt, advice in (
        (
            lambda: rq.RQIQNLoss(QValueActor(mlp, spec=spec), action_space=spec),
            "write rq.QuantileActor",
        ),
        (lambda: rq.QuantileActor(mlp, spec=spec), r"write rq.QuantileActor\(rq.ValueNetwork"),
        (lambda: rq.QuantileActor(mlp, in_keys=["x"], spec=spec), "goes to the ValueNetwork"),
        (lambda: rq.ImplicitQuantileHead(8, spec), "write env.action_spec.n"),
        (lambda: actor(state), "leave out your network's output layer"),
        (lambda: rq.RQIQNLoss(actor, action_space=spec), "write radius=rq.RadiusSchedule"),
        (lambda: rq.RQIQNLoss(actor, radius=0, loss_function="l2"), "write kappa=1"),
    ):
        with pytest.raises((TypeError, ValueError), match=advice):
            attempt()
    assert actor.spec["action"] == spec
