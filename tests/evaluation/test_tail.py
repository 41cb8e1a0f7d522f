"""The tail's figures, their interval, and where users see them."""

import json
import math

import numpy as np
import pytest
import torch
from scipy import stats

import torchrl_rqiqn as rq
from tests.helpers import tiny
from torchrl_rqiqn.evaluation.tail import tail_figures
from torchrl_rqiqn.functional.tail import conditional_value_at_risk, cvar_interval, value_at_risk
from torchrl_rqiqn.reports.report import read_curve
from torchrl_rqiqn.runs.folder import RunFolder

FORK = ("experiment=gym", "env.id=torchrl_rqiqn.envs.gambles:Fork-v0", "env.num_envs=16")


def test_known_figures_and_none_where_the_tail_has_too_few():
    figures = tail_figures(torch.randperm(100).double() + 1, [0.125])
    assert figures["var"] == {"0.01": None, "0.05": 5, "0.10": 10, "0.125": 13, "0.25": 25}
    # At 0.125, the returns 1 to 12 count whole and 13 by half.
    expected = {"0.01": None, "0.05": 3, "0.10": 5.5, "0.125": (78 + 6.5) / 12.5, "0.25": 13}
    assert figures["cvar"] == pytest.approx(expected)
    assert figures["return_minimum"] == 1
    assert figures["return_deviation"] == pytest.approx(math.sqrt(100 * 101 / 12))


@pytest.mark.parametrize("seed", range(5))
def test_the_cvar_follows_units_and_lies_below_the_var(seed):
    returns, level = torch.randn(37, generator=torch.manual_seed(seed)).round(), 0.07 + seed / 6
    cvar, (low, high) = conditional_value_at_risk(returns, level), cvar_interval(returns, level)
    assert returns.min() - 1e-9 <= cvar <= value_at_risk(returns, level)
    assert low <= cvar <= high
    assert conditional_value_at_risk(3 * returns + 5, level) == pytest.approx(3 * cvar + 5)


QUANTILE_FUNCTIONS = {
    "normal": stats.norm.ppf,
    "heavy": stats.t(3).ppf,
    "skewed": lambda tau: -stats.lognorm(1).ppf(1 - tau),
    "rare losses": lambda tau: np.where(tau < 0.04, -100, tau),
}


@pytest.mark.parametrize("name", QUANTILE_FUNCTIONS)
@pytest.mark.parametrize(
    ("episodes", "level"),
    [(100, 0.05), (100, 0.25), pytest.param(600, 0.1, marks=pytest.mark.slow)],
)
def test_the_interval_covers(name, episodes, level):
    quantile = QUANTILE_FUNCTIONS[name]
    truth = quantile(level * (np.arange(400_000) + 0.5) / 400_000).mean()
    samples = torch.from_numpy(quantile(np.random.default_rng(0).random((200, episodes))))
    low, high = np.transpose([cvar_interval(sample, level) for sample in samples])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.92  # 95%, less two standard errors
    # Covering is easy for an interval that says nothing.
    estimates = [conditional_value_at_risk(sample, level) for sample in samples]
    assert np.median(high - low) < 3 * 3.92 * np.std(estimates)


def test_an_evaluation_under_risk_stands_beside_the_neutral_one(call, tmp_path):
    learning = ["total_frames=6400", "replay.batch_size=64", "replay.capacity=6400"]
    call("train", *tiny(*FORK, *learning, "evaluation.validation_episodes=100", "run_dir=run"))
    words = ["risk=cvar", "risk_level=0.2", "episodes=400", "output=a.json", "figures=pictures"]
    table = call("evaluate", "run_dir=run", *words)
    results = json.loads((tmp_path / "a.json").read_text())
    neutral = rq.evaluate(tmp_path / "run", episodes=400)
    assert results["neutral"]["returns"] == neutral["returns"]
    assert (results["cvar"]["0.10"], neutral["cvar"]["0.10"]) == (-10, -20)
    assert set(results["returns"]) == {-10, 0}
    row = next(line for line in table.splitlines() if "cvar_0.20" in line).split("|")
    assert (row[2].split()[0], row[3].split()[0]) == (
        f"{results['cvar']['0.20']:.3f}"[:6],
        "-20.00",
    )
    assert "cvar_0.01" not in table
    assert {"returns.png", "tradeoff.png"} <= {
        file.name for file in (tmp_path / "pictures").iterdir()
    }
    assert read_curve(RunFolder(tmp_path / "run"), "validation/cvar_0.10")[-1, 1] == -20
    call("train", *tiny(*FORK, "evaluation.episodes=50", "run_dir=other"))
    assert "| cvar_0.10 " in call("report", "runs=other", "output=out")


def test_a_cautious_run_keeps_the_weights_with_the_best_tail(tmp_path, monkeypatch):
    from torchrl_rqiqn.evaluation import metrics

    measure, asked = metrics.measure, []
    stages = iter([[1.0] * 200, [-5.0] * 20 + [9.0] * 180])

    def staged(task, actor, split, episodes, *more):
        asked.append(episodes)
        returns = next(stages, [0.0])
        return measure(task, actor, split, 1) | {"returns": returns, "return": np.mean(returns)}

    monkeypatch.setattr(metrics, "measure", staged)
    words = tiny(*FORK, "agent.risk=cvar", "agent.risk_level=0.1", f"run_dir={tmp_path}")
    assert rq.train(words)["weights_from_frame"] == 160
    assert asked[:2] == [200, 200]
