import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl import modules as stock
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, OneHot, Unbounded
from torchrl.envs import ExplorationType, set_exploration_type

import torchrl_rqiqn as rq
from tests.helpers import table_actor
from torchrl_rqiqn.modules import ImageEncoder, NoisyLinear, ValueHead
from torchrl_rqiqn.tasks import Split


def exploring():
    return set_exploration_type(ExplorationType.RANDOM)


def states(count=7):
    return TensorDict(observation=torch.randn(count, 5), batch_size=[count])


def implicit_actor(spec=None, **options):
    network = rq.ValueNetwork(nn.Linear(5, 8), rq.ImplicitQuantileHead(8, 3, **options))
    return rq.QuantileActor(network, spec or Categorical(3), fractions=11)


@pytest.mark.parametrize("noisy", [False, True])
def test_the_actor_is_random_only_while_exploring(noisy):
    actor, batch = implicit_actor(noisy=noisy), states()
    before = torch.get_rng_state()
    first = actor(batch.copy())
    assert torch.equal(first["quantiles"], actor(batch.copy())["quantiles"])
    assert torch.equal(torch.get_rng_state(), before)
    assert first["quantiles"].shape == (7, 11, 3)
    assert torch.equal(first["action"], first["quantiles"].mean(1).argmax(1))
    with exploring():
        assert not torch.equal(actor(batch.copy())["quantiles"], actor(batch.copy())["quantiles"])


def test_a_tie_sets_one_bit_and_an_unbatched_state_works():
    actor = rq.QuantileActor(table_actor([[[1, 1, 0]]]).network, OneHot(3))
    assert actor(TensorDict(observation=torch.tensor(0)))["action"].tolist() == [True, False, False]


def test_masks_hold_in_acting_and_exploring():
    mask = torch.tensor([True, False, True]).expand(500, 3)
    batch = TensorDict(observation=torch.zeros(500).long(), action_mask=mask, batch_size=[500])
    assert table_actor([[[0, 9, 1]]])(batch)["action"].unique().tolist() == [2]
    with exploring():
        assert rq.EpsilonGreedy(Categorical(3), 10)(batch)["action"].unique().tolist() == [0, 2]


def test_epsilon_decays_in_closed_form_and_waits_to_be_asked():
    batch = TensorDict(action=torch.zeros(4000).long(), batch_size=[4000])
    ours = rq.EpsilonGreedy(Categorical(2), frames=50_000_000, end=0)
    theirs = stock.EGreedyModule(Categorical(2), 1.0, 0.0, 50_000_000)
    assert not ours(batch.copy())["action"].any()
    assert theirs(batch.copy())["action"].any()
    theirs.step(1000)
    assert theirs.eps == 1
    ours.set_frames(25_000_000)
    with exploring():
        assert ours(batch)["action"].float().mean() == pytest.approx(0.25, abs=0.03)


def test_noise_differs_between_environments_unlike_torchrls():
    same = torch.ones(2, 3, 4)
    with exploring():
        ours, theirs = NoisyLinear(4, 5)(same), stock.NoisyLinear(4, 5)(same)
    torch.testing.assert_close(theirs[0], theirs[1])
    assert not torch.allclose(ours[0], ours[1])
    torch.testing.assert_close(ours[0, 0], ours[0, 1])


@pytest.mark.parametrize("head", [rq.ImplicitQuantileHead, rq.FixedQuantileHead])
def test_shared_fractions_give_what_copies_of_them_give(head):
    module, features, tau = head(8, 3), torch.randn(4, 7, 8), torch.rand(9).expand(4, 7, 9)
    torch.testing.assert_close(module(features, tau), module(features, tau.contiguous()))


def test_dueling_is_value_plus_centred_advantage():
    head, features = ValueHead(8, 3, dueling=True, scale=2), torch.randn(7, 8)
    raw = head.layers(features)
    expected = raw[:, 3:] + raw[:, :3] - raw[:, :3].mean(1, keepdim=True)
    torch.testing.assert_close(head(features), 2 * expected)


def test_samplers():
    like = torch.empty(0)
    assert rq.GridFractions(2).sample([5], like).tolist() == [0.25, 0.75]
    assert (rq.StratifiedFractions(8).sample([50], like).mul(8).long() == torch.arange(8)).all()
    assert rq.UniformFractions(8, shared=True).sample([50], like).shape == (8,)
    with pytest.raises(ValueError, match="1,024"):
        rq.UniformFractions(10**6)


def test_the_encoder_scales_by_the_specs():
    spec = Composite(
        cell=Categorical(3),
        pair=MultiCategorical([2, 2]),
        level=Bounded(10, 20, ()),
        far=Unbounded(1),
    )
    encoder = rq.ObservationEncoder(spec, hidden=[])
    given = {"cell": [1], "pair": [[1, 0]], "level": [20.0], "far": [[1.1752012]]}
    expected = {"cell": [0, 1, 0], "pair": [0, 1, 1, 0], "level": [0.8813736], "far": [1]}
    features = encoder(*(torch.tensor(given[key]) for key in encoder.in_keys))
    assert features[0].tolist() == pytest.approx(
        [x for key in encoder.in_keys for x in expected[key]]
    )


def test_images_are_scaled_whichever_axis_has_the_channels():
    images = torch.randint(256, (2, 3, 9, 7), dtype=torch.uint8)
    first, last = (
        ImageEncoder((3, 9, 7), [(4, 3, 2)]),
        ImageEncoder((9, 7, 3), [(4, 3, 2)], False, True),
    )
    last.load_state_dict(first.state_dict())
    expected = first.layers(images / 255).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(first(images), expected)
    torch.testing.assert_close(last(images.permute(0, 2, 3, 1)), expected)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="QuantileSACLoss"):
        implicit_actor(Bounded(-1, 1, (2,)))
    with pytest.raises(ValueError, match="3 actions, and the spec 4"):
        implicit_actor(Categorical(4))(states())
    swapped = TensorDictModule(lambda tau: tau[:, None].repeat(1, 3, 1), ["tau"], ["quantiles"])
    with pytest.raises(ValueError, match=r"\[7, 32, 'actions'\]"):
        rq.QuantileActor(swapped, Categorical(3)).quantiles(states(), torch.rand(32))


def test_fitting_standardises_what_varies():
    encoder = rq.ObservationEncoder(Composite(observation=Bounded(0, 8, (2,))), hidden=[])
    encoder.fit(torch.tensor([[1.0, 8], [2, 8], [3, 8]]))
    # The constant is measured against its own size.
    assert encoder(torch.tensor([4.0, 4])).sinh().tolist() == pytest.approx([2, -0.5])


def test_the_background_is_taken_off():
    encoder = ImageEncoder((2, 3, 3), [(4, 3, 1)], subtract_background=True)
    frames = torch.randint(256, (1, 3, 3), dtype=torch.uint8).repeat(3, 1, 1)
    frames[0] = 0
    encoder.fit(frames)
    torch.testing.assert_close(encoder(frames[1:]), encoder.layers[0].bias.relu())


def test_held_random_actions_keep_their_share_and_their_mask():
    explorer = rq.EpsilonGreedy(Categorical(3), frames=0, start=0.3, end=0.3, longest_hold=10)
    batch = TensorDict(action=torch.zeros(2000).long(), batch_size=[2000])
    batch["action_mask"] = torch.tensor([False, True, True]).expand(2000, 3)
    with exploring():
        actions = torch.stack([explorer(batch.copy())["action"] for _ in range(60)])[20:]
        batch["action_mask"] = torch.tensor([True, True, False]).expand(2000, 3)
        assert explorer(batch)["action"].max() == 1
    random = actions[:-1] > 0
    assert random.float().mean() == pytest.approx(0.3, abs=0.02)
    # A hold lasts 2.93 steps on average, so a repeat follows all but 1 in 2.93 of its steps.
    assert (actions[1:] == actions[:-1])[random].float().mean() == pytest.approx(0.68, abs=0.02)


def test_a_states_fractions_share_its_noise():
    head = rq.ImplicitQuantileHead(16, 3, noisy=True)
    actor = rq.QuantileActor(rq.ValueNetwork(torch.nn.Linear(2, 16), head), Categorical(3))
    with set_exploration_type(ExplorationType.RANDOM):
        states = TensorDict(observation=torch.ones(4, 5, 2), batch_size=[4, 5])
        quantiles = actor.quantiles(states, torch.full((7,), 0.5)).flatten(0, 1)
    torch.testing.assert_close(quantiles, quantiles[:, :1].expand_as(quantiles))
    assert len(quantiles[:, 0, 0].unique()) == 20


def test_a_forbidden_action_loses_even_to_values_that_are_not_finite():
    actor = table_actor([[[5, -torch.inf]], [[5, torch.nan]]])
    state = TensorDict(observation=[0, 1], action_mask=[[0, 1], [0, 1]], batch_size=[2])
    assert actor(state)["action"].tolist() == [1, 1]


def test_cpw_is_monotone_wherever_it_is_accepted():
    tau = torch.linspace(0, 1, 2001, dtype=torch.float64)
    assert all((rq.CPW(eta)(tau).diff() >= 0).all() for eta in (0.28, 0.71, 3, 10))
    with pytest.raises(ValueError, match=r"at least 0\.28"):
        rq.CPW(0.27)


def test_bfloat16_changes_few_of_the_pretrained_boats_actions():
    task, actor = rq.load_run(rq.pretrained_boat())
    steps = rq.play(task.env(Split.TEST, range(20)), actor, ["features"])
    states = steps[steps["alive"]]
    with torch.autocast("cpu", torch.bfloat16):
        rounded = actor(states.select("features"))
    assert rounded["action_value"].dtype == torch.float32
    assert (rounded["action"] != states["action"]).float().mean() < 0.025
