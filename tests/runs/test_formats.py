"""What released versions stored opens whole."""

import json
import shutil

import pytest
import torch

import torchrl_rqiqn as rq
from tests.helpers import ROOT
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Split

STORED = [
    pytest.param(file.parent / name, expected, id=f"{file.parent.name}-{name}")
    for file in sorted(ROOT.glob("tests/formats/*/expected.json"))
    for name, expected in json.loads(file.read_text()).items()
]


@pytest.fixture(autouse=True)
def stored_datasets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(ROOT / "tests/formats/4/datasets"))


@pytest.mark.parametrize(("folder", "expected"), STORED)
def test_a_stored_run_gives_the_values_that_its_release_gave(folder, expected):
    folder = rq.pretrained_boat() if folder.name == "pretrained" else folder
    task, actor = rq.load_run(folder)
    values = actor(task.env(Split.TEST, range(2)).reset())["action_value"]
    torch.testing.assert_close(values, torch.tensor(expected["action_value"]))
    results = rq.evaluate(folder, episodes=2, calibration_episodes=0)
    assert results["return"] == pytest.approx(expected["return"], abs=1e-3)


@pytest.mark.parametrize(("folder", "_"), [one for one in STORED if "pretrained" not in one.id])
def test_a_stored_run_resumes_and_trains_on(folder, _, tmp_path):
    run = shutil.copytree(folder, tmp_path / "run")
    assert rq.resume(run)["updates"] == 16
    assert rq.resume(run, total_frames=480)["updates"] == 22
    assert rq.evaluate(run / "earlier/320")["episodes"] == 2


def test_format_1s_measured_scales_are_recognised():
    measured = {name: RunFolder(ROOT / "tests/formats/1" / name) for name in ("board", "cartpole")}
    assert [folder.read_config().measured for folder in measured.values()] == [
        ["network.scale", "agent.radius.unit", "agent.support"],
        [],
    ]


def test_a_stored_cpw_level_that_is_now_refused_still_opens(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1/cartpole", tmp_path / "run")
    text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(
        text.replace("mean\n  risk_level: null", "cpw\n  risk_level: 0.2")
    )
    assert rq.load_policy(run).risk.eta == 0.2
    with pytest.raises(ValueError, match=r"at least 0\.28"):
        rq.load_policy(run, risk="cpw", risk_level=0.2)


def test_an_earlier_cvar_run_keeps_the_discount_of_its_target():
    stored = (RunFolder(ROOT / "tests/formats" / name) for name in ("3/dials", "4/short"))
    assert [folder.read_config().objective.discount for folder in stored] == [1, None]
