"""Any policy, endless streams, and the same alarms by every way in."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule

import torchrl_rqiqn as rq
from tests.helpers import ROOT
from tests.monitor.plant import UNITS, simulate
from torchrl_rqiqn.monitor import Residual, Spread, recording
from torchrl_rqiqn.monitor.regression import draw_pool, sparse_fit
from torchrl_rqiqn.monitor.streams import alarms_allowed


def recordings(*arguments, **options):
    streams = zip(*simulate(*arguments, **options), strict=True)
    return torch.stack([recording(*stream) for stream in streams])


def stepped(monitor, seen, actions):
    monitor.reset()
    return [monitor.step(*step) for step in zip(seen, actions, seen[1:], strict=False)]


def test_false_alarms_come_at_the_named_rate(stream_monitor):
    alarms = stream_monitor(recordings(3000, 1, 30))["next", "shift_alarm"]
    assert 0.7 < 200 * alarms.double().mean() < 1.3


@pytest.mark.parametrize(
    ("change", "column", "longest"),
    [({"gain": 0.9}, 1, 20), ({"mode": 3.001}, 2, 1), ({"correlation": 0.6}, None, 40)],
    ids=["a weaker second input", "a constant that moves", "only the noise's correlation"],
)
def test_a_change_is_found_soon_and_its_column_named(stream_monitor, change, column, longest):
    after = stream_monitor(recordings(200, 2, 30, onset=50, **change))["next"][:, 49:]
    first = after["shift_alarm"][..., 0].byte().argmax(1)
    assert after["shift_alarm"].any(1).all()
    assert first.median() < longest
    if column is not None:
        named = after["shift_column"][range(30), first].mode(0).values
        assert stream_monitor.columns[named] == f"observation[{column}]"


@pytest.mark.parametrize("gain", [0.9, 0.3], ids=["sparse alarms", "many alarms"])
def test_single_steps_a_whole_recording_and_its_pieces_agree(stream_monitor, gain):
    seen, actions = simulate(400, 3, gain=gain, onset=150)
    rollout, readings = recording(seen, actions), stepped(stream_monitor, seen, actions)
    assert sum(map(bool, readings)) > 10
    for pieces in ([rollout], rollout.split([1, 2, 37, 200, 159])):
        verdicts = [verdict for _, verdict in stream_monitor.watch(pieces)]
        scores, alarms = (torch.cat([one[index] for one in verdicts]) for index in (0, 1))
        assert alarms.tolist() == [reading.alarm for reading in readings]
        expected = [reading.scores["residual"] for reading in readings]
        assert scores[:, 0].tolist() == pytest.approx(expected, abs=1e-3)


def test_the_units_do_not_matter():
    def alarms(unit):
        def rollout(*arguments, **options):
            seen, actions = simulate(*arguments, **options)
            rewards = np.where(seen[:, 0] > 2.5 * UNITS[0], -1e4, 1.0)  # rare large losses
            quantiles = (1 + actions[:, :1] ** 2) * np.arange(4.0)
            return recording(seen * unit, actions / unit, rewards * unit, quantiles * unit)

        monitor = rq.ShiftMonitor().calibrate(rollout(2500, 4), run_length=100)
        assert monitor.names == ["spread", "surprise", "residual"]
        return monitor(rollout(300, 5, gain=0.8, onset=150))["next", "shift_alarm"]

    usual = alarms(1)
    assert usual[150:].sum() > 10 > usual[:150].sum()
    assert all(torch.equal(alarms(unit), usual) for unit in (2.0**-40, 2.0**30))


def test_dict_observations_and_a_change_of_the_reward_alone():
    def parts(steps, seed, cost=0.1):
        seen, actions = simulate(steps, seed)
        noise = 0.01 * np.random.default_rng(seed).standard_normal(steps)
        named = {"tank": {"pressure": seen[:, 0]}, "rest": seen[:, 1:]}
        return named, actions, noise - cost * actions[:, 0] ** 2

    monitor = rq.ShiftMonitor().calibrate(recording(*parts(3000, 6)), run_length=500)
    assert monitor.columns == [
        *("observation.rest[0]", "observation.rest[1]", "observation.tank.pressure", "reward")
    ]
    named, actions, rewards = parts(40, 7, cost=0.2)
    rows = [
        {"tank": {"pressure": a}, "rest": b}
        for a, b in zip(named["tank"]["pressure"], named["rest"], strict=True)
    ]
    readings = [monitor.step(*step) for step in zip(rows, actions, rows[1:], rewards, strict=False)]
    assert {(one.signal, one.column) for one in readings if one} == {("reward", "reward")}
    with pytest.raises(ValueError, match="'reward', which is missing"):
        monitor.step(rows[0], actions[0], rows[1])


def test_past_the_horizon_the_run_length_holds_and_shifts_are_still_found():
    monitor = rq.ShiftMonitor([Residual()]).calibrate(recordings(51, 8, 200), 0.05)
    assert (monitor.horizon, monitor.run_length) == (50, int(1.2 * 120 * 50 / np.log(20)))
    alarms = monitor(recordings(1501, 9, 20))["next", "shift_alarm"][:, 50:]
    # The episodes' own threshold would give about 29 runs of alarms, and this allows 12 in all.
    assert alarms.sum() <= alarms.numel() / monitor.run_length
    late = monitor(recordings(301, 10, 20, gain=0.8, onset=200))["next", "shift_alarm"]
    assert late[:, 200:].any(1).all()


def test_the_alarms_that_a_run_length_allows():
    # With a Poisson mean of 1.2 * 10, bursts are at most 6 with a chance of 4.6%, and 7 with 9%.
    assert alarms_allowed(30_000, 1000, 45_000) == 3 * 6
    assert alarms_allowed(4000, 1000, 6000) == 1  # at most 1 of a mean of 4.8: 4.8%
    assert alarms_allowed(3_000_000, 1000, 3_000_000) == 3 * 999


@pytest.mark.parametrize("seed", range(3))
def test_the_regression_finds_the_true_terms_despite_glitches(seed):
    torch.manual_seed(seed)
    inputs = torch.cat([torch.ones(2000, 1), torch.randn(2000, 3)], 1).double()
    output = 2 * inputs[:, 1] - inputs[:, 2] * inputs[:, 3]
    noisy = output + 0.01 * torch.randn(2000) + 30 * (torch.rand(2000) < 0.01)
    pool, stages = draw_pool(inputs, 3, 4)
    weights = sparse_fit(pool(inputs), noisy[:, None], stages, torch.zeros(1))
    assert sorted(weights[weights.abs() > 0.01].tolist()) == pytest.approx([-1, 2], abs=0.01)


def test_bad_input_is_refused_by_its_cause(stream_monitor):
    seen, actions = simulate(3000, 11)
    rollout, calibrate = recording(seen, actions), rq.ShiftMonitor().calibrate
    per_action = rollout.copy().set("quantiles", torch.randn(2999, 4, 2))
    for cause, work in {
        "support a run length of at most 791": lambda: calibrate(rollout, run_length=800),
        "at least 2,048 steps": lambda: calibrate(rollout[:900], run_length=20),
        "needs quantiles": lambda: rq.ShiftMonitor([Spread()]).calibrate(rollout, run_length=50),
        "neither their indices nor one-hot": lambda: calibrate(per_action, run_length=50),
        "recording makes one of arrays": lambda: stream_monitor(TensorDict(observation=seen)),
        "2 numbers, and had 3": lambda: stream_monitor.step(seen[0, :2], actions[0], seen[1, :2]),
        "actions must have 2999 or 3000 rows": lambda: recording(seen, actions[:9]),
    }.items():
        with pytest.raises(ValueError, match=cause):
            work()


def test_a_hand_written_controller_can_hand_over():
    usual, safe = (
        TensorDictModule(lambda seen, gain=gain: gain * seen, ["observation"], ["action"])
        for gain in (2, -1)
    )
    state = TensorDict(observation=torch.ones(2, 1), shift_calm=[[0], [99]], batch_size=[2])
    assert rq.ShiftResponse(usual, fallback=safe)(state)["action"].tolist() == [[-1], [2]]
    with pytest.raises(ValueError, match="cannot change its risk"):
        rq.ShiftResponse(usual, risk=rq.CVaR(0.5))


def test_a_stored_stream_monitor_gives_the_alarms_that_it_gave():
    monitor = rq.ShiftMonitor.load(ROOT / "tests/formats/3/monitor.pt")
    readings = stepped(monitor, *simulate(100, 12, gain=0.9, onset=40))
    assert [(row, one.column) for row, one in enumerate(readings) if one] == [
        (57, "=flow"),
        (76, "=flow"),
    ]


def test_a_lasting_shift_gives_an_alarm_after_each_rest(stream_monitor):
    readings = stepped(stream_monitor, *simulate(40, 3, mode=4.0, onset=10))
    rows = [row for row, one in enumerate(readings) if one]
    assert np.diff(rows).tolist() == [9, 9, 9]


def test_one_glitch_does_not_set_the_threshold_and_several_are_named():
    seen, actions = simulate(40_000, 4)
    seen[700, 0] += 1e9
    assert rq.ShiftMonitor().calibrate(recording(seen, actions), run_length=5000).threshold < 6
    seen[[2300, 3800, 5300, 6800], 1] *= 1e3
    with pytest.warns(UserWarning, match=r"near step (70|2,30|3,80|5,30|6,80)\d, have set"):
        rq.ShiftMonitor().calibrate(recording(seen, actions), run_length=5000)
