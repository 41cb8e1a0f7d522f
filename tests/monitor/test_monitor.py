from functools import partial

import gymnasium
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, MultiCategorical, MultiOneHot, Unbounded
from torchrl.envs import EnvBase, GymEnv, StepCounter, check_env_specs
from torchrl.record import TensorboardLogger

import torchrl_rqiqn as rq
from tests.helpers import ROOT, table_actor
from torchrl_rqiqn.envs.actions import action_codec
from torchrl_rqiqn.monitor import Signal, Spread, Step, Surprise, episodes_needed
from torchrl_rqiqn.monitor.calibration import conformal_threshold
from torchrl_rqiqn.monitor.reading import Reader

LENGTH = 40


class Drift(EnvBase):
    """A noisy point that each action pushes left or right by ``gain``."""

    def __init__(self, count, gain=1.0):
        super().__init__(batch_size=[count])
        self.gain = gain
        self.observation_spec = Composite(observation=Unbounded((count, 1)), shape=[count])
        self.action_spec, self.reward_spec = Categorical(2, (count,)), Unbounded((count, 1))

    def _reset(self, tensordict):
        return TensorDict(observation=torch.randn(*self.batch_size, 1), batch_size=self.batch_size)

    def _step(self, tensordict):
        now, push = tensordict["observation"], 2 * tensordict["action"][:, None] - 1
        after = 0.9 * now + self.gain * push + 0.1 * torch.randn_like(now)
        entries = {"observation": after, "reward": -after.abs(), "done": after.abs() > 1e9}
        return TensorDict(entries, self.batch_size)

    def _set_seed(self, seed):
        pass


def quantiles(observation, tau):
    values = torch.cat([observation, -observation], -1)[..., None, :]
    return values + (1 + observation.abs()[..., None]) * tau.unsqueeze(-1)


ACTOR = rq.QuantileActor(
    TensorDictModule(quantiles, ["observation", "tau"], ["quantiles"]), Categorical(2)
)


def normal(count):
    return Drift(count).rollout(LENGTH, ACTOR)


def watched(monitor, count, gain=1.0):
    return Drift(count, gain).append_transform(monitor.clone())


@pytest.fixture(scope="module")
def monitor():
    torch.manual_seed(0)
    return rq.ShiftMonitor(actor=ACTOR).calibrate(normal(3000), 0.05)


def test_the_false_alarm_rate_is_the_one_asked_for(monitor):
    after = watched(monitor, 4000).rollout(LENGTH, ACTOR)["next"]
    assert 0.03 < after["shift_alarm"].any(1).float().mean() < 0.07
    alone = (after["shift_scores"] > monitor.signal_thresholds).any(1).float().mean(0)
    assert alone.tolist() == pytest.approx([0.05] * 3, abs=0.02)
    assert monitor.horizon == LENGTH


def test_a_small_shift_is_caught_only_where_and_after_it_happens(monitor):
    env = watched(monitor, 400)

    def shift(env, state):
        if next(clock) == 20:
            env.base_env.gain = torch.tensor([1.0, 0.85]).repeat_interleave(200)[:, None]

    clock = iter(range(1, 99))
    after = env.rollout(LENGTH, ACTOR, callback=shift)["next"]
    alarm = after["shift_alarm"][..., 0]
    assert alarm[200:, 20:].any(1).float().mean() > 0.95
    assert alarm[:200].any(1).float().mean() < 0.1
    assert alarm[200:, :20].any(1).float().mean() < 0.1
    assert monitor.names[after["shift_signal"][200:][alarm[200:]].mode(0).values] == "residual"


def test_only_the_reset_environment_starts_afresh(monitor):
    env = watched(monitor, 2, gain=3.0)
    state = env.step_mdp(env.rollout(30, ACTOR)[:, -1])
    env.base_env.gain = 1.0
    state = env.reset(state.set("_reset", torch.tensor([[True], [False]])))
    assert env.step(ACTOR(state))["next", "shift_alarm"].flatten().tolist() == [False, True]


def test_a_response_can_last_until_whole_episodes_have_been_calm(monitor):
    env, responding = watched(monitor, 2), []
    policy = rq.ShiftResponse(ACTOR, risk=rq.CVaR(0.5), calm_episodes=2)
    for gain in (3.0, 1.0, 1.0, 1.0):
        env.base_env.gain = torch.tensor([[1.0], [gain]])
        env.reset()  # one more, which must not count as an episode
        responding.append(env.rollout(5, policy)["responding"][:, 0, 0].tolist())
    assert responding == [[False, False], [False, True], [False, True], [False, False]]


def test_an_environment_that_is_not_stepped_is_not_scored(monitor):
    env = watched(monitor, 2, gain=9.0)
    state = ACTOR(env.reset()).set("_step", torch.tensor([True, False]))
    assert env.step(state)["next", "shift_alarm"].flatten().tolist() == [True, False]
    assert env.reset()["shift_calm_episodes"].flatten().tolist() == [0, 2**40]


def test_a_reading_that_is_not_a_number_is_an_alarm(monitor):
    assert watched(monitor, 2, torch.nan).rollout(1, ACTOR)["next", "shift_alarm"].all()


def test_specs_a_collector_and_tensorboard(monitor, tmp_path):
    check_env_specs(watched(monitor, 3))
    env = watched(monitor, 4, gain=3.0).append_transform(StepCounter(25))
    batch = next(iter(Collector(env, ACTOR, frames_per_batch=4 * 30)))
    assert batch["shift_alarm"][:, 24].all()
    assert not batch["shift_alarm"][:, 25].any()
    logger = TensorboardLogger("run", str(tmp_path))
    monitor.log(logger, batch, step=7)
    logger.experiment.close()
    (point,) = EventAccumulator(str(tmp_path / "run")).Reload().Scalars("shift/alarm")
    assert (point.step, point.value) == (
        7,
        pytest.approx(batch["next", "shift_alarm"].float().mean()),
    )


def test_an_unbatched_environment_with_one_hot_actions():
    make = partial(GymEnv, "CartPole-v1")
    env = make()
    network = rq.ValueNetwork(torch.nn.Linear(4, 8), rq.ImplicitQuantileHead(8, 2))
    actor = rq.QuantileActor(network, env.action_spec)
    monitor = rq.ShiftMonitor().calibrate((env.rollout(8, actor) for _ in range(40)), 0.1)
    heavy = make()
    heavy._env.unwrapped.force_mag = 20
    assert heavy.append_transform(monitor).rollout(8, actor)["next", "shift_alarm"].any()


class Distance(Signal):
    name = "distance"

    def keys(self):
        return ["observation"]

    def fit(self, steps):
        self.centre = steps.after["observation"].mean()

    def __call__(self, step, memory):
        return (step.after["observation"] - self.centre).abs()


def test_it_saves_and_loads_with_a_custom_signal(monitor, tmp_path):
    custom = rq.ShiftMonitor([Spread(), Distance()]).calibrate(normal(100))
    for original in (monitor, custom):
        original.save(tmp_path / "monitor.pt")
        runs = []
        for one in (original, rq.ShiftMonitor.load(tmp_path / "monitor.pt", [Distance()])):
            torch.manual_seed(1)
            runs.append(watched(one, 5, gain=2.0).rollout(LENGTH, ACTOR))
        assert (runs[0] == runs[1]).all()
        assert runs[1]["next", "shift_alarm"].any(1).all()
    with pytest.raises(ValueError, match="'distance'"):
        rq.ShiftMonitor.load(tmp_path / "monitor.pt")


def test_a_monitor_stored_in_format_1_gives_the_alarms_that_it_gave(tmp_path):
    rq.ShiftMonitor.load(ROOT / "tests/formats/1/monitor.pt").save(tmp_path / "again.pt")
    monitor = rq.ShiftMonitor.load(tmp_path / "again.pt")
    torch.manual_seed(0)
    env = watched(monitor, 6, torch.linspace(1, 0.75, 6)[:, None])
    after = env.rollout(2 * monitor.horizon, ACTOR)["next"]
    alarms = after["shift_alarm"][..., 0]
    assert alarms.sum(1).tolist() == [0, 62, 71, 76, 76, 78]
    assert alarms.byte().argmax(1).tolist() == [0, 18, 8, 4, 2, 2]
    assert after["shift_scores"][-1, -1].tolist() == pytest.approx(
        [11.416, 0.904, 21.925], abs=2e-3
    )
    assert monitor.calibrate(normal(40)).columns == ["observation"]


@pytest.mark.parametrize("rate", [0.5, 0.1, 0.05, 0.01])
def test_too_few_episodes_say_how_many_are_needed(rate):
    needed = episodes_needed(rate)
    assert rq.ShiftMonitor().calibrate(normal(needed), rate).false_alarm_rate == rate
    with pytest.raises(ValueError, match=f"at least {needed} calibration episodes"):
        rq.ShiftMonitor().calibrate(normal(needed - 1), rate)


def test_an_uncalibrated_monitor_refuses_to_run():
    with pytest.raises(RuntimeError, match="calibrate"):
        watched(rq.ShiftMonitor(), 1).reset()


def test_compiling_refuses_a_signal_that_does_not_allow_it():
    with pytest.raises(ValueError, match="distance"):
        rq.ShiftMonitor([Spread(), Distance()]).compile()


def test_the_conformal_rank():
    assert conformal_threshold(torch.randperm(99).float(), 0.05) == 94  # the 95th of 99


def test_surprise_is_the_targets_miss_in_spreads_one_step_late():
    def step(value, spread, reward, terminated=False):
        after = TensorDict(reward=[[reward]], terminated=[[terminated]], batch_size=[1])
        return Step(after, after, None, torch.tensor([[value]]), torch.tensor([[spread]]))

    signal, memory = Surprise(gamma=0.5), torch.zeros(1, 2)
    steps = [step(10.0, 2.0, 1.0), step(6.0, 1.0, 0.0), step(5.0, 4.0, 13.0, True)]
    misses = [signal(one, memory)[0, 0].sinh().item() for one in steps]
    assert misses == pytest.approx([0, (1 + 0.5 * 6 - 10) / 2, (13 - 5) / 4], abs=1e-5)


def calm(*steps):
    return TensorDict(
        observation=[0] * len(steps), shift_calm=[[s] for s in steps], batch_size=len(steps)
    )


def test_responses_apply_only_until_it_has_been_calm():
    actor = table_actor([[[0, 1, -9], [4, 1, -9]]])  # a gamble, a sure thing, and a bad action
    cautious = rq.ShiftResponse(actor, risk=rq.CVaR(0.5), calm_steps=3)
    assert cautious(calm(0, 2, 3, 99))["action"].tolist() == [1, 1, 0, 0]
    assert actor.risk == rq.Mean()
    fallback = TensorDictModule(lambda observation: observation + 2, ["observation"], ["action"])
    latched = rq.ShiftResponse(actor, fallback=fallback, calm_steps=None)
    assert latched(calm(0, 500, 2**40))["action"].tolist() == [2, 2, 0]


def test_the_hook_is_called_once_for_each_alarm():
    calls = []
    policy = rq.ShiftResponse(
        table_actor([[[0]]]), hook=lambda rows, _: calls.append(rows.tolist()), calm_steps=2
    )
    for steps in [(9, 9), (0, 9), (0, 0), (1, 1), (2, 0), (0, 1)]:
        policy(calm(*steps))
    assert calls == [[0], [1], [0]]


class FixedStart(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=5)


@pytest.mark.parametrize("seed", range(6))
def test_an_episode_that_repeats_the_calibration_raises_no_alarm(seed):
    def rollout(count, *transforms, force=10.0):
        env = rq.GymBatch(lambda: FixedStart(gymnasium.make("CartPole-v1")), count)
        for cart in env.envs:
            cart.unwrapped.force_mag = force
        env = env.append_transform(transforms[0].clone()) if transforms else env
        return env.rollout([1, 8][seed % 2], actor, break_when_any_done=False).detach()

    torch.manual_seed(seed)
    head = rq.ImplicitQuantileHead(32, 2, scale=10.0 ** (seed - 3))
    actor = rq.QuantileActor(rq.ValueNetwork(torch.nn.Linear(4, 32), head), Categorical(2))
    monitor = rq.ShiftMonitor().calibrate(rollout(60))
    assert not any(rollout(count, monitor)["next", "shift_alarm"].any() for count in (1, 2, 17))
    assert rollout(1, monitor, force=11.0)["next", "shift_alarm"].any()


def test_a_state_dict_carries_the_calibration(monitor):
    copy, scores = rq.ShiftMonitor(), []
    copy.load_state_dict(monitor.state_dict())
    for one in (monitor, copy):
        torch.manual_seed(0)
        scores.append(watched(one, 5, gain=0.9).rollout(9, ACTOR)["next", "shift_scores"])
    assert torch.equal(*scores)
    assert copy.threshold == monitor.threshold


def test_the_hook_names_the_right_environment_once_others_have_ended(monitor):
    env, called = watched(monitor, 3), []
    step = env.base_env._step
    env.base_env._step = lambda state: step(state).set(
        "done", torch.tensor([[True], [False], [False]])
    )

    def shift(time):
        env.base_env.gain = torch.tensor([[1.0], [1.0], [9.0 if time >= 2 else 1.0]])

    policy = rq.ShiftResponse(ACTOR, hook=lambda indices, _: called.append(indices.tolist()))
    rq.play(env, policy, before_step=shift, max_steps=6)
    assert called == [[2]]


@pytest.mark.parametrize("kind", [MultiCategorical, MultiOneHot])
def test_an_action_of_several_parts_has_the_mean_of_their_quantiles(kind):
    codec = action_codec(kind([2, 3]))
    steps = TensorDict(
        action=codec.encode(torch.tensor([[1, 0], [0, 2]])),
        quantiles=torch.arange(5.0).expand(2, 4, 5) ** 2,
        batch_size=[2],
    )
    assert Reader.of([Spread()], steps, codec).taken(steps)[:, 0].tolist() == [2.5, 8]
    with pytest.raises(ValueError, match="give ShiftMonitor the actor"):
        Reader.of([Spread()], steps)
