import math

import pytest
import torch
from tensordict import TensorDict

import torchrl_rqiqn as rq
from tests.helpers import OPEN_WATER, ROOT, needs_compiler
from torchrl_rqiqn.envs.usv import Physics, Scenes, USVEnv
from torchrl_rqiqn.evaluation.shift import ShiftStudy
from torchrl_rqiqn.monitor import SonarGaps, Step, VortexStrength, VortexSurvey
from torchrl_rqiqn.monitor.survey import fit_vortices
from torchrl_rqiqn.monitor.vortex_map import Track, reading_noise
from torchrl_rqiqn.tasks import Split


def passing(vortices, **physics):
    """An environment, and a policy that weaves past the vortices and writes fixed quantiles."""
    scene = {**OPEN_WATER, "start": [5, 8], "goal": [95, 10], "vortices": vortices}
    actions, quantiles = iter([7, 8, 7, 6] * 13), torch.arange(4.0).view(1, 4, 1).expand(1, 4, 9)
    env = USVEnv(scenes=Scenes.from_list([scene]), substeps=5, physics=Physics(**physics))
    return env, lambda td: td.update({"action": [next(actions)], "quantiles": quantiles})


def values(signal, vortices, **physics):
    env, policy = passing(vortices, **physics)
    memory, found = torch.zeros(1, signal.memory_size), []
    for time, s in enumerate(env.rollout(49, policy).unbind(1)):
        if signal.period and time % signal.period == 0:
            signal.refresh(memory)
        found.append(signal(Step(s, s["next"], s["action"], None, None), memory)[0].tolist())
    return found


TWO = [[20, 13, 2 * math.pi * 3], [25, -5, -30]]


def test_a_vortex_is_measured_in_passing_despite_another():
    found = values(VortexStrength(substeps=5), TWO)
    assert found[0] == [0]
    assert found[-1] == pytest.approx([3], rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_exact_currents_give_every_vortex(seed):
    torch.manual_seed(seed)
    along = torch.linspace(0, 40, 40, dtype=torch.float64)
    z = torch.complex(along, (along / 3).sin())[None]
    offsets = (2 + 4 * torch.rand(8)) * torch.tensor([1, -1] * 4)
    centres, sizes = torch.complex(5 * torch.arange(8.0), offsets), 2 + 3 * torch.rand(8)
    w = (1j * sizes / (z[..., None] - centres)).sum(-1)
    strength, distance, misfit = fit_vortices(z, w, torch.ones(1, 40, dtype=torch.bool))
    order = strength[0].imag.argsort()
    assert strength[0, order].tolist() == pytest.approx((1j * sizes.sort()[0]).tolist(), abs=1e-3)
    true = (z[0, :, None] - centres).abs().amin(0)[sizes.argsort()]
    assert distance[0, order].tolist() == pytest.approx(true.tolist(), abs=1e-3)
    assert misfit < 1e-6


def test_the_survey_finds_the_stronger_of_two_and_notices_more_drag():
    vortices = [[20, 13, 2 * math.pi * 2], [24, 4, -2 * math.pi * 3]]
    found = values(VortexSurvey(), vortices)
    assert found[0] == [0, 0]
    assert (found[-1][0] ** 0.25, found[-1][1]) == (pytest.approx(3, rel=0.02), 0)
    assert values(VortexSurvey(), vortices, drag=0.25)[-1][1] == 1


def test_the_survey_outlasts_still_water_and_readings_that_are_not_numbers():
    assert values(VortexSurvey(), [], acceleration=0.0)[-1][0] == 0
    memory = torch.full((1, VortexSurvey().memory_size), torch.nan)
    memory[:, -6:] = torch.tensor([30.0, 0, 0, 0, 0, 0])
    VortexSurvey().refresh(memory)
    assert memory[0, -2:].tolist() == [0, 1]


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_noisy_currents_give_their_noise_and_tell_a_strong_vortex_from_a_near_one(noise):
    along = torch.linspace(0, 30, 31, dtype=torch.float64)
    z = torch.complex(along, (along / 3).sin()).expand(40, -1)
    # Both kinds make the same current where the track is nearest.
    sizes, offsets = torch.tensor([[3.5, 7.0], [2.0, 4.0]]).repeat_interleave(20, 1)[..., None]
    w = -1j * sizes / (z - 15 - 1j * (offsets - 1)) + 0.2
    w = w + noise * torch.view_as_complex(torch.randn(40, 31, 2))
    runs = (part.unfold(1, 7, 1).flatten(0, 1) for part in (z, w))
    assert reading_noise(*runs) == pytest.approx(noise, rel=0.2)
    vortices = torch.zeros(40, 3, 2, dtype=torch.float64)
    for count in range(6, 32, 3):
        known = torch.ones(40, count, dtype=torch.bool)
        track = Track(z[:, :count], w[:, :count], known, noise, [2.5, 5], 0.5)
        vortices = (fit := track.improved(vortices)).vortices
    found = vortices[:, 0].amax(1).view(2, 20).median(1).values
    assert found.tolist() == pytest.approx([3.5, 7], rel=0.05)
    normal, strong = track.evidence(fit).view(2, 20).median(1).values
    assert normal < 0 < 2 < strong


def test_with_noisy_sensors_a_stronger_current_raises_the_alarm(tmp_path):
    task, actor = rq.load_run(rq.pretrained_boat(), {"sensor_noise": 0.02}, fractions=8)
    task.settings.evaluation_max_steps = 60
    study = ShiftStudy(task, actor)
    study.calibrate(50, 0.1)
    assert study.monitor.signals[3].noise == pytest.approx(0.02, rel=0.2)
    trial = study.trial("current", 2.0, 20, split=Split.VALIDATION)
    assert trial.detection(column=1 + study.monitor.names.index("survey"))["alarm_rate"] > 0.7
    with pytest.raises(ValueError, match=r"signals=\[spread,surprise,residual,sonar\]"):
        rq.export_monitor(study.monitor, tmp_path / "boat.onnx")


def test_only_a_hole_in_one_obstacle_is_a_gap():
    observation = torch.zeros(3, 26)
    observation[:, 4:10:2] = torch.tensor([[4, 0, 4.2], [4, 0, 9], [4, 4, 4]])
    after = TensorDict(observation=observation, batch_size=[3])
    assert SonarGaps()(Step(after, after, None, None, None), None).flatten().tolist() == [1, 0, 0]


@pytest.fixture(scope="module")
def study():
    study = ShiftStudy(*rq.load_run(rq.pretrained_boat(), fractions=8))
    study.calibrate(250, 0.05)
    return study


def test_a_stronger_current_raises_the_alarm(study):
    trials = (study.trial("current", value, 60, split=Split.VALIDATION) for value in (1.0, 1.5))
    usual, stronger = (trial.detection()["alarm_rate"] for trial in trials)
    assert usual < 0.15
    assert stronger > 0.75


@needs_compiler
@pytest.mark.slow
def test_a_compiled_monitor_scores_the_same_across_resets(study):
    runs = []
    for monitor in (study.monitor.clone(), study.monitor.clone().compile()):
        env = study.task.env(Split.VALIDATION, range(6)).append_transform(monitor)
        env.base_env.physics.drag = 0.3
        runs.append(env.rollout(100, study.actor, break_when_any_done=False)["next"])
    assert runs[0]["done"].any()
    assert 0 < runs[0]["shift_alarm"].float().mean() < 1
    for key in ("shift_alarm", "shift_signal", "shift_calm"):
        assert torch.equal(runs[0][key], runs[1][key])
    torch.testing.assert_close(*(run["shift_scores"] for run in runs), rtol=0.01, atol=0.05)


def test_a_boat_monitor_stored_in_format_1_gives_the_scores_that_it_gave():
    env, policy = passing(TWO, current=2.0)
    monitor = rq.ShiftMonitor.load(ROOT / "tests/formats/1/boat_monitor.pt")
    scores = env.append_transform(monitor).rollout(49, policy)["next", "shift_scores"]
    assert scores[0, -1].tolist() == pytest.approx([0.4, 1.34, -0.78, 3.76, -0.02], abs=0.05)
