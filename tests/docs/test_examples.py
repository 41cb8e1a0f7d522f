"""The examples run, and their agents learn."""

import importlib

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchrl_rqiqn as rq
from tests.environments import Count
from tests.helpers import ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    return lambda name: importlib.import_module(name).main


@pytest.mark.filterwarnings("ignore::FutureWarning:torchrl", "ignore:DQNTrainer is an experimental")
@pytest.mark.slow
def test_the_stock_trainer(example):
    results = example("trainer")()
    assert results["return"] > 100  # random play lasts 22 steps
    assert results["radius"] < 1e-6


@pytest.mark.slow
def test_a_shared_encoder(example):
    assert min(example("shared_encoder")().values()) > 100


@pytest.mark.slow
def test_offline_training_beats_its_data(example):
    results = example("offline")()
    assert results["learned"] > max(300, 2 * results["behaviour"])


@pytest.mark.slow
def test_pendulum(example):
    assert example("pendulum")()["return"] > -200


def test_ppo_learns_from_a_quantile_critic(example):
    assert example("ppo")(frames=8192)["return"] > 150


@pytest.mark.parametrize(("risk", "sure"), [(rq.Mean(), False), (rq.CVaR(0.2), True)])
def test_ppo_follows_the_critics_risk(risk, sure, example):
    class Choice(Count):
        """A sure 0, or a bet that pays 3, but one time in ten loses 10."""

        def step(self, action):
            lost = self.np_random.random() < 0.1
            return self.seen, (action > 0) * (-10 if lost else 3), True, False, {}

    assert (example("ppo")(Choice, risk, frames=8192)["returns"] == [0] * 32) == sure


def test_several_agents_gather(example):
    results = example("multi_agent")()
    assert results["distance after"] < 0.3 < 1 < results["distance before"]


@pytest.mark.parametrize(
    ("memory", "low", "high"), [("gru", 0.95, 1), ("lstm", 0.95, 1), (None, -0.25, 0.25)]
)
@pytest.mark.slow
def test_only_memory_solves_the_memory_task(memory, low, high, example):
    assert low <= example("recurrent")(memory)["return"] <= high


@pytest.mark.slow
def test_the_fallback_drives_until_the_agent_has_adapted(example, tmp_path):
    results = example("adapt")(str(tmp_path))
    assert results["normal"]["alarms"] < 0.15
    assert results["shifted, unguarded"]["steps"] < 20
    assert results["shifted, guarded"]["alarms"] == 1
    assert results["shifted, guarded"]["steps"] > 150
    assert results["adapted, guarded"]["alarms"] < 0.15
    assert results["adapted, unguarded"]["steps"] > 150
    assert (
        EventAccumulator(str(tmp_path / "fine-tuning")).Reload().Scalars("shift/alarm")[1].value
        > 0.5
    )
